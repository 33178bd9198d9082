//go:build soak

package e2e

import (
	"syscall"
	"testing"

	"msgctl/internal/testenv"
)

// firstRelease is the commit of the release with schema version 3.
const firstRelease = "0bf8833"

func TestOldAndNewReleasesWorkSideBySide(t *testing.T) {
	t.Parallel()
	for _, commit := range []string{firstRelease, lastRelease} {
		t.Run(commit, func(t *testing.T) { workBeside(t, buildRelease(t, commit)) })
	}
}

func workBeside(t *testing.T, old string) {
	t.Run("through an upgrade", func(t *testing.T) {
		p := emptyProject(t)
		p.write("msgctl.yaml", `
failure_transport: failed
transports:
  events: {dsn: 'doctrine://default?queue_name=events', relay_to: orders}
  orders: {dsn: 'doctrine://default?queue_name=orders', inbox: true, retry_strategy: {max_retries: 3, delay: 0}}
  failed: doctrine://default?queue_name=failed`)
		// Every tenth message fails at its first attempt, and every hundredth until the table is mended.
		p.exec(`CREATE TABLE effects (n int, attempt int, release text, CHECK (n % 10 <> 0 OR attempt > 1), CONSTRAINT broken CHECK (n % 100 <> 0))`)
		consume := func(program, release string) *process {
			return p.launch("", program, "consume", "orders", "events", "--heartbeat-timeout=2s",
				"--sql=INSERT INTO effects SELECT (@payload->>'n')::int, @attempt, '"+release+"' FROM pg_sleep(0.002)")
		}
		waitFor := func(release string, n int) {
			eventually(t, "the "+release+" workers have made progress", func() bool { return p.number("SELECT count(*) FROM effects WHERE release = $1", release) >= n })
		}
		p.launch("", old, "setup-transports").wait(0)
		doomed, oldWorker := consume(old, "old"), consume(old, "old")
		p.seed("events", 1, 3000)
		waitFor("old", 200)

		contains(t, consume(tools.Msgctl, "new").wait(1).all(), "run msgctl setup-transports")
		p.ok("setup-transports")
		newWorker := consume(tools.Msgctl, "new")
		p.waitWorkers(3)
		p.seed("events", 3001, 6000)
		doomed.signal(syscall.SIGKILL)
		waitFor("old", p.number("SELECT count(*) FROM effects WHERE release = 'old'")+200)
		waitFor("new", 200)
		eventually(t, "only failures are left", func() bool { return p.queues() == "failed=60" })

		p.exec("ALTER TABLE effects DROP CONSTRAINT broken")
		p.launch("", old, "failed:retry", "--all", "--limit=30", "--force").wait(0)
		p.ok("failed:retry", "--all", "--force")
		p.waitCount("true", 0)
		equal(t, "effects, and different ones", column[[]int](p, "SELECT ARRAY[count(*), count(DISTINCT n)] FROM effects")[0], []int{6000, 6000})

		p.launch("", old, "stats").wait(0)
		p.ok("stop-workers", "--wait=1m")
		oldWorker.wait(0)
		newWorker.wait(0)
	})

	t.Run("the old one refuses the new bridge", func(t *testing.T) {
		for _, stack := range []testenv.Stack{testenv.Symfony54, testenv.Symfony81} {
			p := newTrial(t, stack)
			p.dispatch("high:once", "high:fail")
			before := p.snapshot()
			p.launch("", old, "consume", "high", "--until-empty").wait(1)
			equal(t, "rows", p.snapshot(), before)
		}
	})
}
