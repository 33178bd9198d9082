package e2e

import (
	"syscall"
	"testing"

	"msgctl/internal/testenv"
)

// stepClock does to the stored times what a step of the server's clock does.
func (p *project) stepClock(by string) {
	p.exec(`LOCK msgctl.permits, msgctl.workers, msgctl.claims;
		UPDATE msgctl.workers SET seen_at = seen_at - ` + by + `, steady_since = steady_since - ` + by + `, started_at = started_at - ` + by + `;
		UPDATE msgctl.claims SET noted_at = noted_at - ` + by + `; UPDATE msgctl.permits SET running_until = running_until - ` + by)
}

func TestClockThatStepsForwardKillsNoWorker(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, "limits: {concurrency: 1}")
	p.sendKeyed("a1 b1")
	args := []string{"consume", "orders", "--concurrency=2", p.keyedWorker(hangsOnce("a1", "'lock'"))}
	first, second := p.start(args...), p.start(args...)
	p.waitLines("started", 1)
	p.waitWorkers(2)
	p.stepClock("interval '10 min'")
	eventually(t, "both have gone on for a while", func() bool {
		return p.number("SELECT count(*) FROM msgctl.workers WHERE seen_at - steady_since BETWEEN '1s' AND '1 min'") == 2
	})
	p.write("go", "")
	p.waitCount("true", 0)
	first.stop()
	second.stop()
	equal(t, "overlaps", len(p.lines("overlaps")), 0)
}

func TestClockThatStepsBackKeepsNoDeadWorkerAlive(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, "limits: {concurrency: 1}")
	p.sendKeyed("a1")
	killed := p.start("consume", "orders", quickDeath, "--exec", gated)
	p.waitLines("started", 1)
	w := p.start("consume", "orders", quickDeath, p.keyedWorker(""))
	p.waitWorkers(2)
	killed.signal(syscall.SIGKILL).wait(-1)
	p.stepClock("interval '-50 min'")
	p.waitCount("true", 0)
	w.stop()
}

func TestScheduleOfAFrozenWorkerStopsTicking(t *testing.T) {
	t.Parallel()
	p := newFullShop(t, testenv.Symfony)
	frozen := p.start("consume", "scheduler_default", "--heartbeat-timeout=4")
	p.waitReports(1)
	other := p.start("consume", "scheduler_default", "--heartbeat-timeout=4")
	other.waitLog("stands by")
	first := p.number("SELECT pid FROM reports")
	frozen.signal(syscall.SIGSTOP)
	eventually(t, "the other has ticked", func() bool { return p.number("SELECT count(*) FROM reports WHERE pid <> $1", first) >= 3 })
	equal(t, "ticks of the frozen one since then", p.number(
		"SELECT count(*) FROM reports WHERE pid = $1 AND id > (SELECT min(id) FROM reports WHERE pid <> $1)", first), 0)
	frozen.signal(syscall.SIGCONT).waitLog("stands by")
	frozen.stop()
	other.stop()
}
