package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"msgctl/internal/testenv"
)

// batchOf returns n jobs for the trial's batch handler, whose batches hold ten. Those named take the places from 3 on.
func batchOf(n int, kind string, special ...string) (jobs []string) {
	for i := range n {
		do := fmt.Sprint("ok ", i)
		if i >= 2 && i-2 < len(special) {
			do = special[i-2]
		}
		jobs = append(jobs, "high:"+do+":"+kind)
	}
	return jobs
}

func (p *project) distinctEffects() int { return len(slices.Compact(p.effects())) }

// drainBatches also runs the messages that were postponed to run alone.
func (p *project) drainBatches() {
	for p.count("queue_name = 'high'") > 0 {
		p.makeDue()
		p.ok("consume", "high", "--until-empty")
	}
}

func TestEachMessageOfABatchHasItsOwnOutcome(t *testing.T) {
	eachSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.dispatch(batchOf(25, "batch", "nack", "once")...)
		contains(t, p.drainBridged().all(), "handled=24 forwarded=0 retried=3 failed=1 set_aside=0 postponed=0")
		equal(t, "the first batches", p.lines("batches")[:2], []string{"10", "10"})
		equal(t, "effects", len(p.effects()), 24)
		equal(t, "failure", p.failures()[0]["error"], any("nacked"))

		p.dispatch(batchOf(8, "batch")...)
		contains(t, p.ok("consume", "high", "--limit=3").all(), "handled=3 ")
		p.write("msgctl.yaml", "transports: {high: {inbox: true}}")
		p.write("batches", "")
		contains(t, p.drainBridged().all(), "handled=5 ", "behind an inbox, batch handlers get one message at a time")
		equal(t, "batches behind an inbox", slices.Compact(p.lines("batches")), []string{"1"})
	})
}

func TestBatchThatEndsBadlyFailsOnlyItsCause(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.edit("config/packages/trial.yaml", "max_retries: 2", "max_retries: 0")
		// A batch of ten ends when it is full, and the others when they are flushed.
		for round, jobs := range [][]string{batchOf(10, "batch", "die"), batchOf(10, "batch", "raise"), batchOf(4, "batch", "exit"), batchOf(4, "batch", "raise")} {
			p.exec("TRUNCATE effects")
			p.dispatch(jobs...)
			p.drainBatches()
			equal(t, "messages that had their effect", p.distinctEffects(), len(jobs)-1)
			equal(t, "rows", p.queues(), fmt.Sprint("failed=", round+1))
		}
	})
}

// The last message's nack makes doctrine_transaction roll back the work of the nine before it, which have had their ack.
func TestBatchThatIsRolledBackRunsAgain(t *testing.T) {
	eachSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.dispatch(append(batchOf(9, "batch-transaction"), "high:nack:batch-transaction")...)
		p.drainBatches()
		equal(t, "effects", len(p.effects()), 9)
		equal(t, "rows", p.queues(), "failed=1")
	})
}

// Symfony's worker fails the last message of such a batch a second time, with a stamp that says it was handled.
func TestBatchThatNacksAndThenThrowsKeepsEveryMessage(t *testing.T) {
	eachSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.dispatch(batchOf(4, "batch", "nack-all")...)
		p.drainBatches()
		equal(t, "messages with an effect or a failure", len(p.effects())+p.count("queue_name = 'failed'"), 4)
	})
}

// After an error in SQL, PostgreSQL answers a COMMIT by rolling back, and nothing throws.
func TestBatchWhoseTransactionIsAbortedRunsAgain(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.edit("config/packages/trial.yaml", "max_retries: 2", "max_retries: 0")
		for round, size := range []int{4, 10} {
			p.exec("TRUNCATE effects")
			p.dispatch(batchOf(size, "batch-transaction", "bad-sql")...)
			p.drainBatches()
			equal(t, "effects", len(p.effects()), size-1)
			equal(t, "rows", p.queues(), fmt.Sprint("failed=", round+1))
		}
	})
}

func TestBatchKeepsItsClaimsAndIsFlushedByAStopOrAnIdleQueue(t *testing.T) {
	eachStack(t, currentSymfonys, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.dispatch(append(batchOf(3, "batch"), "high:wait")...)
		w := p.start("consume", "high", "--keepalive=0.1")
		p.waitLines("runs", 1)
		const version = "SELECT xmin::text::bigint FROM messenger_messages WHERE id = 1"
		claimed := p.number(version)
		eventually(t, "the claim is refreshed", func() bool { return p.number(version) != claimed })
		w.signal(15).waitLog("stopping once")
		p.write("go", "")
		contains(t, w.wait(0).all(), "handled=4 ")
		equal(t, "batches", p.lines("batches"), []string{"3"})

		p.dispatch(batchOf(2, "batch")...)
		w = p.start("consume", "high")
		p.waitCount("true", 0)
		equal(t, "restarts", strings.Count(w.stop().all(), "restarting"), 0)
	})
}

func TestBatchPastItsTimeOrCutShortSpendsNoAttempt(t *testing.T) {
	t.Parallel()
	p := newTrial(t, testenv.Symfony)
	p.dispatch(batchOf(3, "batch", "hang")...)
	w := p.start("consume", "high", "--stop-timeout=0.2")
	p.waitLines("runs", 3)
	contains(t, w.stop().all(), "handled=0 forwarded=0 retried=0 failed=0 set_aside=0 postponed=0")
	// The message that hangs then runs by itself, and is the only one to spend an attempt.
	timedOut := p.ok("consume", "high", "--until-empty", "--handler-timeout=5", "--failure-limit=1")
	contains(t, timedOut.all(), "retried=1 failed=0 set_aside=0 postponed=3", "reason=timeout", "id=3 type=App\\Trial\\Batched attempt=1")
}
