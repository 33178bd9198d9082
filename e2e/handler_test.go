package e2e

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"msgctl/internal/testenv"
)

// waitChildrenGone waits for the processes that handlers noted in "children".
func (p *project) waitChildrenGone() {
	p.t.Helper()
	for _, pid := range p.lines("children") {
		eventually(p.t, "process "+pid+" is gone", func() bool {
			stat, err := os.ReadFile("/proc/" + pid + "/stat")
			return err != nil || strings.Contains(string(stat), ") Z ")
		})
	}
}

func TestStatus127PostponesTheMessageAndStops(t *testing.T) {
	eachKindOf(t, []string{"exec", "worker"}, func(t *testing.T, p *project, consume func(...string) *process) {
		p.order("absent", "ack")
		contains(t, consume("--fetch-size=2").wait(1).all(), "msgctl: the handler cannot start: exit status 127")
		equal(t, "rows that kept their retries", p.count("delivered_at IS NULL AND queue_name = 'async' AND headers NOT LIKE '%Redelivery%'"), 2)
	})
}

func TestNoChildOutlivesASIGKILL(t *testing.T) {
	eachKindOf(t, []string{"exec", "worker"}, func(t *testing.T, p *project, consume func(...string) *process) {
		p.order("hang", "hang")
		w := consume("--concurrency=2")
		p.waitLines("children", 2)
		w.signal(syscall.SIGKILL).wait(-1)
		p.waitChildrenGone()
		equal(t, "rows", p.queues(), "async=2")
	})
}

func TestFirstSignalLetsTheHandlerFinish(t *testing.T) {
	t.Parallel()
	for signal, flag := range map[syscall.Signal]string{syscall.SIGTERM: "--fetch-size=5", syscall.SIGINT: "--limit=1", syscall.SIGQUIT: "--sleep=1", syscall.SIGHUP: "--sleep=1"} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			p := newProject(t, "")
			p.seed("async", 1, 5)
			w := p.start("consume", "async", flag, "--exec", gated)
			p.waitLines("started", 1)
			w.signal(signal).waitLog("stopping")
			p.waitCount("delivered_at IS NOT NULL", 1) // the prefetched ones go back at once
			p.write("go", "")
			w.wait(0)
			equal(t, "free rows", p.count("delivered_at IS NULL"), 4)
			equal(t, "rows", p.queues(), "async=4")
		})
	}
}

func TestWorkerRecordHasEveryField(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.insert("async", "{\n\"n\": 1}", `{"type":"App\\Ping","message_id":"m1"}`)
	w := p.ok("consume", "async", "--until-empty", "--worker", p.phpWorker(`note('records', trim($line)); echo "a log line\n";`))
	equal(t, "record", parseLines(t, p.lines("records"))[0], object{
		"id": "1", "message_id": "m1", "transport": "async", "type": `App\Ping`, "attempt": 1.0, "payload": object{"n": 1.0},
		"body": "{\n\"n\": 1}", "headers": object{"type": `App\Ping`, "message_id": "m1"},
	})
	contains(t, w.stderr.String(), "a log line")
}

func TestWorkerReplyGivesItsOwnErrorAndDelay(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.seed("async", 1, 2)
	p.ok("consume", "async", "--until-empty", "--worker", p.phpWorker(
		`$reply = ['id' => $m['id'], 'result' => $n === 1 ? 'retry' : 'fail', 'delay_ms' => 7200000, 'error' => 'no stock', 'error_class' => 'App\OutOfStock'];`))
	equal(t, "delayed by two hours", p.count("available_at - created_at BETWEEN '2 hours' AND '2 hours 10 minutes'"), 1)
	contains(t, p.ok("failed:show", p.failures()[0]["id"].(string)).all(), "no stock", `App\OutOfStock`, `"n": 2`)
}

func TestReplyWithABadFollowUpFailsItsMessage(t *testing.T) {
	t.Parallel()
	for want, code := range map[string]string{
		"dispatch entry 2":   `$reply['dispatch'] = [['type' => 'A', 'transport' => 'async'], ['type' => 'A', 'transport' => 'async', 'payload' => 1]];`,
		"no routing matches": `$reply['dispatch'] = [['type' => 'A']];`,
		"unknown field":      `$reply['dispatch'] = [['type' => 'A', 'transport' => 'async', 'delay' => 5]];`,
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			p := newProject(t, fastRetries)
			p.seed("async", 1, 2)
			p.ok("consume", "async", "--until-empty", "--worker", p.phpWorker("if ($n === 1) { "+code+" }"))
			equal(t, "rows", p.queues(), "failed=1")
			contains(t, p.failures()[0]["error"].(string), want)
		})
	}
}

func TestWorkerRestartsBetweenRecordsAtNoAttempt(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ code, flag string }{
		"clean exit":   {`$last = true;`, "--sleep=1"},
		"memory limit": {`$ballast = str_repeat('x', 100 << 20);`, "--memory-limit=90M"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newProject(t, "")
			p.seed("async", 1, 5)
			p.ok("consume", "async", "--until-empty", c.flag, "--worker", p.phpWorker(`note('attempts', $m['attempt']); note('pids', getmypid());`+c.code))
			equal(t, "attempts", p.attempts(), "1, 1, 1, 1, 1")
			equal(t, "processes", len(slices.Compact(p.lines("pids"))), 5)
			equal(t, "rows", p.queues(), "")
		})
	}
}

func TestSuccessCountsWhenItIsReportedAfterTheTimeLimit(t *testing.T) {
	t.Parallel()
	t.Run("worker", func(t *testing.T) {
		t.Parallel()
		p := newProject(t, fastRetries)
		p.seed("async", 1, 1)
		worker := p.phpWorker(`pcntl_async_signals(true); pcntl_signal(SIGTERM, fn () => touch('term')); await('term'); usleep(400000);`)
		contains(t, p.ok("consume", "async", "--until-empty", "--handler-timeout=2s", "--worker=exec "+worker).all(), "handled=1 forwarded=0 retried=0")
	})
	for _, stack := range testenv.SymfonyStacks() {
		t.Run(string(stack), func(t *testing.T) {
			t.Parallel()
			p := newTrial(t, stack)
			p.dispatch("high:late")
			contains(t, p.drainBridged("--handler-timeout=2s").all(), "handled=1 forwarded=0 retried=0")
			equal(t, "effects", p.effects(), []string{"first late", "second late"})
		})
	}
}

func TestBridgeNeverTakesWorkThatWasCutShortForASuccess(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.dispatch("high:child")
		contains(t, p.drainBridged("--handler-timeout=2s", "--limit=1").all(), "handled=0 forwarded=0 retried=1")
	})
}

func TestStrayReplyNeverSettlesTheNextAttempt(t *testing.T) {
	t.Parallel()
	p := newProject(t, fastRetries)
	p.seed("async", 1, 1)
	worker := p.phpWorker(`note('attempts', $m['attempt']); fwrite($out, json_encode(['id' => $m['id'], 'result' => 'retry'])."\n"); usleep(50000);`)
	contains(t, p.ok("consume", "async", "--until-empty", "--worker", worker).all(), "handled=0", "answers no record")
	equal(t, "attempts", p.attempts(), "1, 2, 3")
	equal(t, "rows", p.queues(), "failed=1")
}
