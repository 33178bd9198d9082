package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"msgctl/internal/testenv"
)

// noteIfMoreWaits notes in "ahead" each message behind which another record is waiting.
const noteIfMoreWaits = `$in = [STDIN]; $none = null; if (stream_select($in, $none, $none, 0)) note('ahead', $n);`

func (p *project) prefetchingWorker(code string) string {
	return "--worker=" + p.phpWorker(`$reply['prefetch'] = 20; note('runs', $n);`+noteIfMoreWaits+code)
}

func (p *project) runs() (list []int) {
	for _, line := range p.lines("runs") {
		n, _ := strconv.Atoi(line)
		list = append(list, n)
	}
	return list
}

func TestOnlyAWorkerThatAsksIsSentRecordsAhead(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.seed("async", 1, 1000)
	p.ok("consume", "async", "--until-empty", "--worker="+p.phpWorker(`$reply['prefetch'] = 'yes';`+noteIfMoreWaits))
	equal(t, "records that had another behind them", len(p.lines("ahead")), 0)

	p.seed("async", 1, 1000)
	contains(t, p.ok("consume", "async", "--until-empty", p.prefetchingWorker("")).all(), "handled=1000 ")
	equal(t, "runs", slices.Sorted(slices.Values(p.runs())), numbers(1, 1000))
	equal(t, "some were sent ahead", len(p.lines("ahead")) > 0, true)
}

func TestPrefetchingWorkerGivesEachMessageItsOwnOutcome(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ code, summary, failure string }{
		"a failure":         {`$reply['result'] = 'fail';`, "handled=599 forwarded=0 retried=0 failed=1", "answered fail"},
		"a death":           {`posix_kill(getmypid(), 9);`, "handled=599 forwarded=0 retried=0 failed=1", "without a reply"},
		"an exit within it": {`exit(0);`, "handled=599 forwarded=0 retried=0 failed=1", "without a reply"},
		"a time-out":        {`sleep(600);`, "handled=599 forwarded=0 retried=0 failed=1", "--handler-timeout"},
		"a wrong id":        {`$reply['id'] = '1';`, "handled=599 forwarded=0 retried=0 failed=1", "where a line such as"},
		"a large reply":     {`$reply['padding'] = str_repeat('x', 1 << 20);`, "handled=600 forwarded=0 retried=0 failed=0", ""},
		"an outage's exit":  {`fwrite($out, json_encode($reply)."\n"); exit(69);`, "handled=600 forwarded=0 retried=0 failed=0", ""},
		"an exit after it":  {`$last = true;`, "handled=600 forwarded=0 retried=0 failed=0", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newProject(t, `{failure_transport: failed, transports: {async: {dsn: 'doctrine://default?queue_name=async', retry_strategy: {max_retries: 0}}, failed: 'doctrine://default?queue_name=failed'}}`)
			p.seed("async", 1, 600)
			p.exec("UPDATE messenger_messages SET body = body || repeat(' ', 5000)") // so that a batch does not fit in the pipe
			contains(t, p.ok("consume", "async", "--until-empty", "--handler-timeout=5s", p.prefetchingWorker(`if ($n === 400) {`+c.code+`}`)).all(), c.summary)
			equal(t, "runs", slices.Compact(slices.Sorted(slices.Values(p.runs()))), numbers(1, 600))
			for _, f := range p.failures() {
				equal(t, "the failed message", fmt.Sprint(f["payload"]), "map[n:400]")
				contains(t, f["error"].(string), c.failure)
			}
		})
	}
}

func TestAcksThatFollowATimeOutStillCount(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.seed("async", 1, 600)
	worker := p.prefetchingWorker(`if ($n === 400) { pcntl_signal(SIGTERM, fn () => null); sleep(600); }`)
	contains(t, p.ok("consume", "async", "--until-empty", "--handler-timeout=3s", worker).all(), "handled=600 forwarded=0 retried=0 failed=0", "reason=timeout")
	equal(t, "runs", slices.Sorted(slices.Values(p.runs())), numbers(1, 600))
}

func TestPrefetchKeepsToTheLimitAndToEachKeysOrder(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, ordered)
	p.bulk = true
	p.seedKeys("orders", 200, 20)
	worker := p.keyedWorker(`$reply['prefetch'] = 20;
		if ($n === 9 && $name[0] === '7' && $m['attempt'] === 1 && file_exists('retries')) $reply['result'] = 'retry';` + noteIfMoreWaits)
	contains(t, p.ok("consume", "orders", "--limit=500", "--concurrency=2", worker).all(), "handled=500 ")
	equal(t, "done within the limit", len(p.lines("done")), 500)
	p.write("retries", "") // not before, since the limit counts them too
	p.ok("consume", "orders", "--until-empty", "--concurrency=2", worker)
	p.expectOrder(200, 20)
	equal(t, "some were sent ahead", len(p.lines("ahead")) > 0, true)
}

// amidQuickJobs returns 200 jobs that succeed at once, and puts each of those named after a stretch of them .
func amidQuickJobs(special ...string) (jobs []string) {
	for i := range 200 {
		jobs = append(jobs, fmt.Sprint("high:ok ", i))
		if i%50 == 49 && i/50 < len(special) {
			jobs = append(jobs, "high:"+special[i/50])
		}
	}
	return jobs
}

func (p *project) quickRuns() []string {
	return slices.DeleteFunc(sorted(p.lines("runs")), func(run string) bool { return !strings.HasPrefix(run, "ok ") })
}

func (p *project) expectQuickJobsRanOnce() {
	p.t.Helper()
	runs := p.quickRuns()
	equal(p.t, "runs of the quick jobs, and different ones among them", []int{len(runs), len(slices.Compact(runs))}, []int{200, 200})
}

func TestSlowMessageUnderTheBridgeHoldsUpNoneThatWereSentAfterIt(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.dispatch(amidQuickJobs("late", "wait")...)
		slow := p.start("consume", "high")
		eventually(t, "the message waits", func() bool { return slices.Contains(p.lines("runs"), "wait") })
		other := p.start("consume", "high")
		p.waitCount("queue_name = 'high'", 1)
		other.stop()
		p.write("go", "")
		p.dispatch("high:last")
		p.waitCount("queue_name = 'high'", 0)
		contains(t, slow.stop().all(), "retried=0 failed=0")
		p.expectQuickJobsRanOnce()
	})
}

func TestTroubleAmidQuickMessagesOfTheBridgeCostsOnlyItsCause(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		for _, c := range []struct {
			jobs    []string
			summary string
		}{
			{[]string{"fail", "kill", "fatal"}, "handled=200 forwarded=0 retried=0 failed=3"},
			{[]string{"die-after", "close", "exit"}, "handled=202 forwarded=0 retried=0 failed=1"},
		} {
			p := newTrial(t, stack)
			p.edit("config/packages/trial.yaml", "max_retries: 2", "max_retries: 0")
			p.dispatch(amidQuickJobs(c.jobs...)...)
			contains(t, p.drainBridged().all(), c.summary)
			p.expectQuickJobsRanOnce()
		}
	})
}

func TestStopAmidQuickMessagesOfTheBridgeRepeatsNothing(t *testing.T) {
	t.Parallel()
	p := newTrial(t, testenv.Symfony81)
	p.dispatch(amidQuickJobs("ok-too", "wait")...)
	w := p.start("consume", "high")
	eventually(t, "the message waits", func() bool { return slices.Contains(p.lines("runs"), "wait") })
	w.signal(syscall.SIGTERM).waitLog("stopping once")
	p.write("go", "")
	w.wait(0)
	equal(t, "quick jobs that are left unclaimed", p.count("delivered_at IS NULL"), 200-len(p.quickRuns()))
	p.drainBridged()
	p.expectQuickJobsRanOnce()
}
