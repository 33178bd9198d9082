//go:build soak

package e2e

import (
	"syscall"
	"testing"
)

func TestLastReleasesWorkerKeepsOrderAndLimitsThroughTheMigration(t *testing.T) {
	t.Parallel()
	old, p := buildRelease(t, lastRelease), emptyProject(t)
	p.keyedSettings(ordered + ", limits: {concurrency: 3}")
	p.launch("", old, "setup-transports").wait(0)
	p.seedKeys("orders", 12, 40)
	worker := p.keyedWorker(`note(getenv('RELEASE'), $name); $start = microtime(true); usleep(15000);
		note('times', sprintf('%s %.6f %.6f', $name, $start, microtime(true)));`)
	consume := func(program, release string) *process {
		p.setenv("RELEASE", release)
		return p.launch("", program, "consume", "orders", "--concurrency=2", worker)
	}
	oldWorker := consume(old, "old")
	p.waitLines("old", 20)
	p.ok("setup-transports")
	p.waitLines("old", len(p.lines("old"))+20)
	newWorker := consume(tools.Msgctl, "new")
	p.waitLines("new", 20)
	p.waitCount("true", 0)
	oldWorker.stop()
	newWorker.stop()
	p.expectOrder(12, 40)
	running, _ := p.peaks("", 1)
	equal(t, "handled, and the most at once", []int{len(p.lines("done")), running}, []int{480, 3})
}

func TestKeysThatTheLastReleaseLeftWaitingGoOnInOrder(t *testing.T) {
	t.Parallel()
	for name, limits := range map[string]string{"in the same index": "", "with a rate": ", limits: {per_key: {rate: 9/1h}}"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			old, p := buildRelease(t, lastRelease), emptyProject(t)
			p.keyedSettings(ordered + limits)
			p.launch("", old, "setup-transports").wait(0)
			// The key a is held, b waits for a retry, and c has the claim of a dead worker.
			p.sendKeyed("a1 a2 b1 b2 c1 c2")
			killed := p.launch("", old, "consume", "orders", quickDeath, p.keyedWorker(failsA1+`
				if ($name === 'b1') $reply = ['result' => 'retry', 'delay_ms' => 3600000] + $reply;
				if ($name === 'c1') { note('started', $name); sleep(600); }`))
			p.waitLines("started", 1)
			p.waitCount("queue_name = 'failed' OR available_at > created_at", 2)
			killed.signal(syscall.SIGKILL).wait(-1)

			p.ok("setup-transports")
			w := p.start("consume", "orders", quickDeath, p.keyedWorker(""))
			p.waitLines("done", 2)
			p.ok("failed:retry", "--all", "--force")
			p.waitLines("done", 4)
			p.makeDueUnlessClaimed()
			p.waitCount("true", 0)
			w.stop()
			equal(t, "done", p.done(), "c1 c2 a1 a2 b1 b2")
		})
	}
}
