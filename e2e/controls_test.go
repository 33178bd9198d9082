package e2e

import (
	"fmt"
	"os"
	"reflect"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"msgctl/internal/testenv"
)

func (p *project) waitsOf(transport string) (waits []any) {
	p.t.Helper()
	for _, r := range p.ok("show", transport, "--format=json").records() {
		waits = append(waits, r["waiting_for"])
	}
	return waits
}

func TestShowSaysWhatAMessageWaitsFor(t *testing.T) {
	t.Parallel()
	p := newProject(t, `
transports:
  plain: {dsn: 'doctrine://default?queue_name=plain', retry_strategy: {delay: 3600000}}
  ordered: {dsn: 'doctrine://default?queue_name=ordered', ordered: true, key: n}
  limited: {dsn: 'doctrine://default?queue_name=limited', limits: {concurrency: 1}}`)
	p.seed("plain", 1, 1)
	p.ok("consume", "plain", "--until-empty", "--exec=false")
	p.ok("send", "{}", "--type=a.b", "--transport=plain", "--delay=1h")
	p.seed("plain", 3, 3)
	equal(t, "without a worker", p.waitsOf("plain"), []any{"retry", "delay", "worker"})
	contains(t, p.ok("show", "plain", "2").all(), "Waiting for", "msgctl edit plain 2 --due now")
	p.ok("pause", "plain")
	equal(t, "paused", p.waitsOf("plain"), []any{"pause", "pause", "pause"})
	p.ok("resume", "plain")

	p.seed("ordered", 1, 1)
	p.seed("ordered", 1, 1)
	p.seed("limited", 1, 2)
	w := p.start("consume", "ordered", "limited", "plain", "--concurrency=3", "--exec", gated)
	p.waitLines("started", 3)
	p.seed("plain", 4, 4)
	equal(t, "ordered", p.waitsOf("ordered"), []any{nil, "key"})
	equal(t, "limited", p.waitsOf("limited"), []any{nil, "limit"})
	equal(t, "behind busy slots", p.waitsOf("plain")[2:], []any{nil, "turn"})
	p.write("go", "")
	w.stop()
}

func TestEditChangesWaitingAndFailedMessagesInPlace(t *testing.T) {
	t.Parallel()
	p := newProject(t, fastRetries)
	p.seed("async", 1, 3)
	id := p.ok("show", "async", "2", "--format=json").records()[0]["message_id"]
	before := p.snapshot()
	for complaint, args := range map[string][]string{
		"nothing to change":   {"async", "1"},
		"nothing is selected": {"async", "--due=now"},
		"--due cannot be":     {"async", "1", "--due=soon"},
		"--force":             {"async", "1", "--due=2h"},
		`"nope"`:              {"nope", "1", "--due=2h", "--force"},
	} {
		contains(t, p.start(append([]string{"edit"}, args...)...).wait(1).all(), complaint)
	}
	p.ok("edit", "async", "--all", "--due=2h", "--dry-run")
	equal(t, "rows", p.snapshot(), before)

	contains(t, p.ok("edit", "async", "--all", "--due=2h", "--force").all(), "3 messages were changed")
	equal(t, "delayed rows", p.count("available_at > "+utcNow+" + interval '119 minutes'"), 3)
	w := p.start("consume", "async", "--sleep=3600", "--exec", gated+"; exit 65")
	p.waitListening()
	p.ok("edit", "async", "--where=n=2", "--set=n=20", "--due=now", "--force")
	p.waitLines("started", 1)
	contains(t, p.start("edit", "async", "2", "--set=n=21", "--force").wait(2).all(), "worker")
	p.write("go", "")
	p.waitCount("queue_name = 'failed'", 1)
	w.stop()
	p.ok("edit", "failed", "--all", "--set=n=22", "--force")
	failure := p.failures()[0]
	equal(t, "the failure", []any{failure["payload"], failure["message_id"], failure["original_transport"]}, []any{object{"n": 22.0}, id, "async"})
	equal(t, "runs", p.lines("started"), []string{`{"n":20}`})
}

func TestEditMovesNoMessageBackThatIsDueAlready(t *testing.T) {
	t.Parallel()
	p := newProject(t, "transports: {plain: 'doctrine://default', steps: {dsn: 'doctrine://default?queue_name=steps', key: k, ordered: true}}")
	for _, transport := range []string{"steps", "plain"} {
		p.launch(`{"k":"a","n":1} {"k":"a","n":2} {"k":"a","n":3}`, tools.Fast, "send", "--type=a.b", "--transport="+transport).wait(0)
		p.exec("UPDATE messenger_messages SET created_at = created_at - interval '1 min', available_at = available_at - interval '1 min'")
		p.ok("edit", transport, "--where=n=1", "--due=now", "--force")
		if transport == "steps" {
			contains(t, p.start("edit", transport, "--where=n=1", "--due=1h", "--force").wait(2).all(), "its place in the order")
		}
		p.ok("consume", transport, "--until-empty", "--worker", p.phpWorker(`note('seen', $n);`))
	}
	equal(t, "order", p.lines("seen"), []string{"1", "2", "3", "1", "2", "3"})
}

func TestPauseOfEverythingShortensNoPause(t *testing.T) {
	t.Parallel()
	p := newProject(t, monitored)
	p.ok("pause", "low", "--reason=harm")
	contains(t, p.ok("pause", "--all", "--for=1h", "--reason=migration").all(), `"low" transport was paused already`)
	equal(t, "pauses without an end", column[string](p, "SELECT reason FROM msgctl.pauses WHERE ends_at = 'infinity'"), []string{"harm"})
}

func TestEditedMessageOfAKeyRunsInItsTurn(t *testing.T) {
	t.Parallel()
	p := newProject(t, "transports: {steps: {dsn: 'doctrine://default?queue_name=steps', key: k, ordered: true}}")
	for n := range 3 {
		p.ok("send", fmt.Sprintf(`{"k":"a","n":%d}`, n+1), "--type=a.b", "--transport=steps")
	}
	w := p.start("consume", "steps", "--concurrency=2", "--worker", p.phpWorker(`note('seen', $n); while (1 == $n && !file_exists('go')) usleep(9000);`))
	p.waitLines("seen", 1)
	eventually(t, "the others wait for their key", func() bool { return reflect.DeepEqual(p.waitsOf("steps"), []any{nil, "key", "key"}) })
	p.ok("edit", "steps", "--where=n=3", "--set=k=b", "--force")
	p.waitLines("seen", 2)
	p.write("go", "")
	p.waitLines("seen", 3)
	w.stop()
	equal(t, "order", p.lines("seen"), []string{"1", "3", "2"})
}

func TestEditThatTheApplicationCannotDecodeChangesNothing(t *testing.T) {
	t.Parallel()
	p := newTrial(t, testenv.Symfony)
	p.class("Status", "enum Status: string { case Open = 'open'; case Paid = 'paid'; }")
	p.class("Invoice", "final class Invoice { public function __construct(public Status $status) {} }")
	p.script(`$bus->dispatch(new App\More\Invoice(App\More\Status::Open), [new PriorityStamp('json')]);`)
	before := p.snapshot()
	contains(t, p.start("edit", "json", "--all", "--set=status=Paid", "--force").wait(2).all(), "could not decode it")
	equal(t, "rows", p.snapshot(), before)
	p.ok("edit", "json", "--all", "--set=status=paid", "--force")
	equal(t, "bodies", column[string](p, "SELECT body FROM messenger_messages"), []string{`{"status":"paid"}`})
}

func TestEditAndDoctorStreamABacklog(t *testing.T) {
	t.Parallel()
	p, n := newTrial(t, testenv.Symfony), scaled(1_500, 1_000_000)
	p.dispatch("high:fail")
	p.exec(`INSERT INTO messenger_messages (body, headers, queue_name, created_at, available_at)
		SELECT body, headers, queue_name, created_at, available_at FROM messenger_messages, generate_series(2, $1::int)`, n)
	for _, args := range [][]string{{"doctor", "--messages"}, {"edit", "high", "--all", "--set=do=ok", "--due=1h", "--force"}} {
		began, proc := time.Now(), p.start(args...)
		peak := proc.peakMegabytes()
		proc.wait(0)
		t.Logf("%s took %v and %d MB", args[0], time.Since(began), peak)
		equal(t, "under 100 MB", peak > 0 && peak < 100, true)
	}
	p.waitCount(`body LIKE '%\\"ok\\"%' AND available_at > `+utcNow, n)
}

func TestDoctorTriesTheWaitingMessagesOnANewRelease(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.dispatch("high:unrecoverable")
		p.drainBridged()
		p.dispatch("low:ok", "low:ok", "json:ok", "low:ok:batch")
		before := p.snapshot()
		contains(t, p.ok("doctor", "--messages").all(), "ok", "messages")

		must(t, os.Remove(p.dir+"/src/Trial/BatchHandler.php"))
		p.edit("src/Trial/Job.php", "class Job", "class Task")
		must(t, os.Rename(p.dir+"/src/Trial/Job.php", p.dir+"/src/Trial/Task.php"))
		for _, name := range []string{"First", "Second"} {
			p.edit("src/Trial/"+name+".php", "(Job $job)", "(Task $job)")
		}
		p.write("src/Trial/OnlyMedium.php", "<?php namespace App\\Trial; final class OnlyMedium {}")
		p.write("src/Trial/BatchHandler.php", "<?php namespace App\\Trial; final class BatchHandler {}")
		p.recompile()
		contains(t, p.start("doctor", "--messages").wait(2).all(),
			`cannot decode 2 messages of the class App\Trial\Job in "low"`, `App\Trial\Job in "json"`, `App\Trial\Job in "failed"`,
			`no handler for 1 message of the class App\Trial\Batched`)
		equal(t, "rows", p.snapshot(), before)
	})
}

func TestPauseOfEverythingWaitsForHandlersSaysWhyAndEndsByItself(t *testing.T) {
	t.Parallel()
	p := newProject(t, monitored)
	p.seed("low", 1, 2)
	w := p.start("consume", "high", "low", "--sleep=3600", "--exec", gated)
	p.waitLines("started", 1)
	contains(t, p.start("pause", "--all", "--for=30m", "--wait=1").wait(2).all(), "still running")
	pause := p.start("pause", "--all", "--for=1h", "--reason=migrating \x1b[31morders", "--wait")
	eventually(t, "stats says why", func() bool { return strings.Contains(p.ok("stats").all(), "migrating") })
	equal(t, "escapes in stats", strings.Contains(p.ok("stats").all(), "\x1b"), false)
	equal(t, "signal to the waiting command", pause.cmd.Process.Signal(syscall.Signal(0)), nil)
	p.write("go", "")
	contains(t, pause.wait(0).all(), `"events" transport is paused for 1h`, "No handler is running")
	equal(t, "rows", p.queues(), "low=1")

	p.ok("pause", "low", "--for=1")
	p.waitCount("true", 0)
	contains(t, p.ok("resume", "--all").all(), `"high" transport is resumed`, `"low" transport was not paused`)
	w.stop()
	for _, args := range [][]string{{"pause"}, {"pause", "--all", "low"}, {"pause", "low", "--for=0"}, {"resume"}} {
		p.start(args...).wait(1)
	}
}

func TestDoctorFindsAQueueThatANewReleaseHasDropped(t *testing.T) {
	t.Parallel()
	p := newTrial(t, testenv.Symfony)
	p.seed("bulk", 1, 3)
	contains(t, p.start("doctor", "--messages").wait(2).all(), `no transport for the queue "bulk"`)
}

func TestQueueOfARemovedTransportCanBeReached(t *testing.T) {
	t.Parallel()
	p := newProject(t, monitored)
	p.seed("gone", 1, 3)
	contains(t, p.ok("stats").all(), `No transport names the queue "gone"`)
	equal(t, "shown", len(p.ok("show", "gone", "--format=json").records()), 3)
	equal(t, "exported", len(p.ok("export", "gone").records()), 3)
	p.ok("remove", "gone", "1", "--force")
	contains(t, p.start("consume", "gone", "--exec=true").wait(1).all(), "msgctl move")
	p.ok("move", "gone", "--all", "--to=low", "--force")
	equal(t, "rows", p.queues(), "low=2")
	contains(t, p.start("show", "gone").wait(1).all(), `"gone"`)
}

func TestStopTimeoutNamesTheMessageThatItCutsShort(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.seed("high", 1, 1)
	w := p.start("consume", "high", "--stop-timeout=0.1", "--exec", gated)
	p.waitLines("started", 1)
	contains(t, w.stop().all(), "cut a handler short", "transport=high id=1 ")
}

func TestCompletionOffersTransportsAndValues(t *testing.T) {
	t.Parallel()
	p := newProject(t, monitored)
	for line, offer := range map[string]string{
		"consume ": "medium\n", "move high --to ": "low\n", "stats --format ": "prometheus\n", "stats --env ": "prod\n",
	} {
		contains(t, p.ok(append([]string{"__complete"}, strings.Split(line, " ")...)...).stdout.String(), offer)
	}
}

func TestSmallThingsAreSaidPlainly(t *testing.T) {
	t.Parallel()
	p := newTrial(t, testenv.Symfony)
	p.transports("now: 'sync://'")
	p.own("history: true")
	equal(t, "stats mentions sync://", strings.Contains(p.ok("stats").all(), "cannot count"), false)
	equal(t, "config has an exponent", strings.Contains(p.ok("config").all(), "e+06"), false)
	p.dispatch("high:ok", "high:unrecoverable")
	log := p.drainBridged("-vv").all()
	equal(t, "lines about the success", strings.Count(log, "handled successfully")+strings.Count(log, "msg=handled"), 1)
	equal(t, "the log names the bridge's sender", strings.Contains(log, "CapturingSender"), false)

	p.write("autoload.php", "<?php throw new Exception('the vault is sealed');")
	contains(t, p.start("doctor", "-v").wait(2).all(), "the vault is sealed")
}

func TestDryRunOfSetupIsOneStatementForAMigration(t *testing.T) {
	t.Parallel()
	p := emptyProject(t)
	p.write("msgctl.yaml", monitored)
	sql := p.ok("setup-transports", "--dry-run").stdout.String()
	p.php(`(new PDO('pgsql:host=127.0.0.1;port='.$argv[1].';dbname='.$argv[2], $argv[3], $argv[4]))->query($argv[5]);`,
		strconv.Itoa(server.Port), p.database, testenv.User, testenv.Password, sql)
	p.ok("setup-transports", "--check")
}
