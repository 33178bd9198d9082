package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// eachHandlerKind runs a test with the flags of a handler that acts on the
// payload's "do", and notes each attempt in "attempts".
func eachHandlerKind(t *testing.T, test func(t *testing.T, p *project, consume func(...string) *process)) {
	t.Parallel()
	for _, kind := range []string{"exec", "worker"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			p := newProject(t, fastRetries)
			command := `do=$(cut -d'"' -f4); echo "$do $MESSAGE_ATTEMPT" >> attempts; case $do in
				retry) exit 1;; fail) exit 65;; unavailable) [ -e up ] || exit 69;; die) kill -9 $$;; absent) no-such-program;;
				hang) sleep 600 & echo $! >> children; wait;; esac`
			if kind == "worker" {
				command = "exec " + p.phpWorker(`$do = $m['payload']['do']; note('attempts', "$do {$m['attempt']}");
					if ($do === 'die') exec('kill -9 '.getmypid());
					if ($do === 'absent') exit(127);
					if ($do === 'hang') exec('echo $$ >> children; exec sleep 600');
					if ($do !== 'unavailable' || !file_exists('up')) $reply['result'] = $do;`)
			}
			test(t, p, func(flags ...string) *process {
				return p.start(slices.Concat([]string{"consume", "async", "--" + kind, command}, flags)...)
			})
		})
	}
}

func (p *project) order(actions ...string) {
	for _, action := range actions {
		p.insert("async", `{"do":"`+action+`"}`, `{"type":"Order"}`)
	}
}

func (p *project) attempts() string {
	return strings.Join(slices.Sorted(slices.Values(p.lines("attempts"))), ", ")
}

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

func TestVerdictsSettleTheMessage(t *testing.T) {
	eachHandlerKind(t, func(t *testing.T, p *project, consume func(...string) *process) {
		p.order("ack", "retry", "fail")
		consume("--until-empty").wait(0)
		equal(t, "attempts", p.attempts(), "ack 1, fail 1, retry 1, retry 2, retry 3")
		equal(t, "rows", p.queues(), "failed=2")
	})
}

func TestMessageThatKillsItsHandlerUsesUpItsRetries(t *testing.T) {
	eachHandlerKind(t, func(t *testing.T, p *project, consume func(...string) *process) {
		p.order("ack", "die", "ack")
		consume("--until-empty").wait(0)
		equal(t, "attempts", p.attempts(), "ack 1, ack 1, die 1, die 2, die 3")
		contains(t, p.failures()[0]["error"].(string), "signal: killed")
	})
}

func TestUnavailableSpendsNoRetryAndLetsOthersFlow(t *testing.T) {
	eachHandlerKind(t, func(t *testing.T, p *project, consume func(...string) *process) {
		p.order("unavailable", "ack")
		w := consume()
		p.waitLines("attempts", 3)
		equal(t, "untouched rows", p.count(`headers = '{"type":"Order"}'`), 1)
		p.write("up", "")
		p.waitCount("true", 0)
		w.stop()
		equal(t, "attempts", slices.Compact(slices.Sorted(slices.Values(p.lines("attempts")))), []string{"ack 1", "unavailable 1"})
	})
}

func TestHandlerTimeoutIsARetry(t *testing.T) {
	eachHandlerKind(t, func(t *testing.T, p *project, consume func(...string) *process) {
		p.order("hang")
		consume("--until-empty", "--handler-timeout=1s").wait(0)
		contains(t, p.failures()[0]["error"].(string), "--handler-timeout of 1s")
		p.waitChildrenGone()
	})
}

func TestStatus127ReleasesTheMessageAndStops(t *testing.T) {
	eachHandlerKind(t, func(t *testing.T, p *project, consume func(...string) *process) {
		p.order("absent", "ack")
		before := p.snapshot()
		contains(t, consume("--fetch-size=2").wait(1).all(), "msgctl: the handler cannot start: exit status 127")
		equal(t, "rows", p.snapshot(), before)
	})
}

func TestInterruptedHandlerKeepsItsRetries(t *testing.T) {
	eachHandlerKind(t, func(t *testing.T, p *project, consume func(...string) *process) {
		p.order("hang")
		before := p.snapshot()

		w := consume()
		p.waitLines("children", 1)
		w.signal(syscall.SIGINT).waitLog("stopping")
		w.signal(syscall.SIGINT).wait(130)
		equal(t, "rows after two SIGINTs", p.snapshot(), before)

		w = consume("--stop-timeout=0.2")
		p.waitLines("children", 2)
		w.stop()
		equal(t, "rows after --stop-timeout", p.snapshot(), before)
		p.waitChildrenGone()
	})
}

func TestNoChildOutlivesASIGKILL(t *testing.T) {
	eachHandlerKind(t, func(t *testing.T, p *project, consume func(...string) *process) {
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

func TestOnlyAProperReplyAcknowledges(t *testing.T) {
	t.Parallel()
	for want, code := range map[string]string{
		"wrote \"ok\"":         `fwrite($out, "ok\n");`,
		`\"id\":\"99\"`:        `$reply['id'] = '99';`,
		`\"result\":\"done\"`:  `$reply['result'] = 'done';`,
		"without a reply":      `exit(0);`,
		"exit status 255":      `throw new Exception('fatal');`,
		"limit of 16 MiB":      `fwrite($out, str_repeat('x', 17 << 20));`,
		"not support dispatch": `$reply['dispatch'] = [['type' => 'A', 'payload' => 1]];`,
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

func TestMessageDataNeverReachesTheShell(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	const hostile = "$(touch owned); `touch owned`"
	p.insert("async", fmt.Sprintf("%q", hostile), fmt.Sprintf(`{"type":%q}`, hostile))
	p.insert("async", "{}", `{"type":"nul\u0000"}`)
	equal(t, "type", p.ok("consume", "async", "--until-empty", "--exec", `printf %s "$MESSAGE_TYPE"`).stdout.String(), hostile)
	if _, err := os.Stat(p.dir + "/owned"); err == nil {
		t.Fatal("the message ran a command")
	}
	contains(t, p.failures()[0]["error"].(string), "MESSAGE_TYPE holds a NUL byte")
}

// children returns the ids of a process's children, zombies included.
func children(pid int) (ids []int) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		data, _ := os.ReadFile(list)
		for field := range strings.FieldsSeq(string(data)) {
			id, _ := strconv.Atoi(field)
			ids = append(ids, id)
		}
	}
	return ids
}
