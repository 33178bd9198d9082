package e2e

import (
	"fmt"
	"strings"
	"testing"

	"msgctl/internal/testenv"
)

// failsA1 fails a1 for good, until there is a file named "mended".
const failsA1 = `if ($name === 'a1' && !file_exists('mended')) $reply['result'] = 'fail';`

func TestFailureHoldsItsKeyUntilItIsRetriedOrRemoved(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ release, want string }{
		"retry":          {"failed:retry --all --force", "a1 a2 a3"},
		"retry in place": {"failed:retry --all --force --handle WORKER", "a1 a2 a3"},
		"remove":         {"failed:remove --all --force", "a2 a3"},
		"plain SQL":      {"", "a2 a3"},
	} {
		for _, running := range []bool{true, false} {
			t.Run(fmt.Sprint(name, " with a worker running ", running), func(t *testing.T) {
				t.Parallel()
				p := newKeyed(t, ordered)
				p.sendKeyed("a1 a2 b1 a3 b2")
				equal(t, "meanwhile", p.drainKeyed(failsA1), "b1 b2")
				p.write("done", "")
				p.write("mended", "")
				worker := p.keyedWorker("")
				if running {
					defer p.start("consume", "orders", worker).stop()
					p.waitListening()
				}
				equal(t, "rows", p.queues(), "failed=1 orders=2")
				if args := strings.Fields(c.release); len(args) == 0 {
					p.exec("DELETE FROM messenger_messages WHERE queue_name = 'failed'")
				} else {
					args[len(args)-1] = strings.Replace(args[len(args)-1], "WORKER", worker, 1)
					p.ok(args...)
				}
				if !running {
					p.ok("consume", "orders", "--until-empty", worker)
					equal(t, "rows", p.queues(), "")
				}
				p.waitCount("true", 0)
				equal(t, "done", p.done(), c.want)
			})
		}
	}
}

func TestRetriedMessageGoesFirstEvenWhenItIsSpread(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, ordered)
	p.sendKeyed("a1 b1 a2 b2")
	p.drainKeyed(`$reply['result'] = 'fail';`)
	p.ok("failed:retry", "--all", "--force", "--spread=2h")
	equal(t, "at once", p.drainKeyed(""), "a1 a2")
	p.makeDue()
	equal(t, "later", p.drainKeyed(""), "b1 b2")
}

func TestSymfonysCommandsKeepOrEndAHold(t *testing.T) {
	onSymfonyWithEachSerializer(t, func(t *testing.T, stack testenv.Stack, serializer string) {
		p := newKeyed(t, "key: n, ordered: true").on(stack)
		for range 2 {
			p.symfony("send", "orders", serializer, "--count=2")
		}
		p.drainKeyed(`$reply['result'] = 'fail';`)
		failures := p.failures()
		equal(t, "rows", p.queues(), "failed=2 orders=2")

		// It fails again, and Symfony writes it back as a new row.
		p.symfony("failed-retry", failures[0]["id"].(string), serializer, "--force", "--handler=throw")
		p.symfony("failed-remove", failures[1]["id"].(string), serializer, "--force")
		equal(t, "after one was removed", p.drainKeyed(""), "2")
		equal(t, "rows", p.queues(), "failed=1 orders=1")

		p.exec("UPDATE messenger_messages SET available_at = created_at")
		p.symfony("failed-retry", p.failures()[0]["id"].(string), serializer, "--force")
		equal(t, "after the other was handled", p.drainKeyed(""), "1")
	})
}

func TestKeyGoesOnAfterAFailureIfItIsToldTo(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, "key: k, ordered: {on_failure: continue}")
	p.sendKeyed("a1 a2 a3")
	equal(t, "done", p.drainKeyed(failsA1), "a2 a3")
}

func TestFailureFromBeforeTheKeyWasSetHoldsItToo(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, "")
	p.sendKeyed("a1")
	p.exec(insertKeyedSQL("other", "b1"))
	p.ok("consume", "orders", "other", "--until-empty", "--exec=exit 65")
	p.keyedSettings(ordered)
	p.sendKeyed("a2 b2")
	equal(t, "done", p.drainKeyed(""), "b2")
}

func TestOperatorSeesHeldKeys(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, ordered)
	p.sendKeyed("a1 a2 a3 b1")
	p.drainKeyed(failsA1)
	p.sendKeyed("c1")
	failure := p.failures()[0]
	equal(t, "key of the failure", failure["key"], any("a"))

	row := p.ok("stats", "orders", "--format=json").transports()["orders"]
	equal(t, "held", []any{row["held_keys"], row["held_messages"]}, []any{1.0, 2.0})
	contains(t, p.ok("stats").all(), `Held in "orders": 1 key, with 2 messages behind`)
	contains(t, p.ok("stats", "--format=prometheus").all(),
		`msgctl_transport_held_keys{role="queue",transport="orders"} 1`, `msgctl_transport_held_messages{role="queue",transport="orders"} 2`)
	contains(t, p.ok("show", "orders").all(), fmt.Sprint("waiting for failed message ", failure["id"]))
	equal(t, "by key", p.ok("show", "orders", "--stats", "--by=key", "--format=json").records(), []object{{"key": "a", "count": 2.0}, {"key": "c", "count": 1.0}})

	p.drainKeyed("")
	p.age("orders", "1 hour")
	p.start("stats", "orders", "--max-age=10m").wait(2)
}

func TestFailureHoldsItsKeyForWorkersWithOtherSettings(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, ordered)
	p.sendKeyed("a1 b1 c1 d1 a2 b2 c2 d2")
	worker := p.keyedWorker(`if ($n === 1) { note('started', $name); await('go'); $reply['result'] = 'fail'; }`)
	old := p.start("consume", "orders", "--concurrency=4", worker)
	p.waitLines("started", 4)
	p.keyedSettings(ordered + ", fair: true")
	renewed := p.start("consume", "orders", "--sleep=0", worker)
	eventually(t, "both have read the queue", func() bool { return p.number("SELECT count(*) FROM msgctl.key_lines") == 16 })
	p.write("go", "")
	p.waitCount("queue_name = 'failed'", 4)
	eventually(t, "both have read the failures", func() bool { return p.number("SELECT count(*) FROM msgctl.key_holds WHERE id > 0") == 8 })
	old.stop()
	renewed.stop()
	equal(t, "done", p.done(), "")
}
