package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// newKeyed has the table "orders", with these settings and one retry.
func newKeyed(t *testing.T, settings string) *project {
	t.Helper()
	p := emptyProject(t)
	p.keyedSettings(settings)
	return p.setUp("")
}

func (p *project) keyedSettings(settings string) {
	p.write("msgctl.yaml", `
failure_transport: failed
transports:
  orders: {dsn: 'doctrine://default?queue_name=orders', retry_strategy: {max_retries: 1, delay: 0}, `+settings+`}
  other: doctrine://default?queue_name=other
  failed: doctrine://default?queue_name=failed`)
}

const ordered = "key: k, ordered: true"

// insertKeyedSQL adds the messages {"k":"a","n":1} and so on, given "a1 b1 a2".
func insertKeyedSQL(queue, names string) string {
	return `INSERT INTO messenger_messages (body, headers, queue_name, created_at, available_at)
		SELECT json_build_object('k', left(name, 1), 'n', substr(name, 2)::int), '{"type":"A"}', '` + queue + `', ` + utcNow + `, ` + utcNow + `
		FROM unnest(string_to_array('` + names + `', ' ')) name`
}

func (p *project) sendKeyed(names string) { p.exec(insertKeyedSQL("orders", names)) }

// seedKeys adds the messages 1 to count for each of so many keys. Those of one key follow each other, as an order's events do.
func (p *project) seedKeys(queue string, keys, count int) {
	p.exec(`INSERT INTO messenger_messages (body, headers, queue_name, created_at, available_at)
		SELECT json_build_object('k', k || '-', 'n', n), '{"type":"A"}', $1, `+utcNow+`, `+utcNow+`
		FROM generate_series(1, $2::int) k, generate_series(1, $3::int) n ORDER BY n / 4, k, n`, queue, keys, count)
}

// keyedWorker notes each message that it acknowledges in "done", under its $name, such as a1.
func (p *project) keyedWorker(code string) string {
	return "--worker=" + p.phpWorker(`$name = ($m['payload']['k'] ?? '').$n; `+code+` if ($reply['result'] === 'ack') note('done', $name);`)
}

func (p *project) done() string { return strings.Join(p.lines("done"), " ") }

// drainKeyed returns the names of the messages that one run has handled.
func (p *project) drainKeyed(code string) string {
	p.t.Helper()
	p.write("done", "")
	p.ok("consume", "orders", "--until-empty", p.keyedWorker(code))
	return p.done()
}

// expectOrder checks that each message of seedKeys was first done after the one before it.
func (p *project) expectOrder(keys, count int) {
	p.t.Helper()
	reached := map[int]int{}
	for _, line := range p.lines("done") {
		var key, n int
		_, err := fmt.Sscanf(line, "%d-%d", &key, &n)
		must(p.t, err)
		if n > reached[key]+1 {
			p.t.Fatalf("key %d: message %d came after %d", key, n, reached[key])
		}
		reached[key] = max(reached[key], n)
	}
	for key := 1; key <= keys; key++ {
		equal(p.t, fmt.Sprint("messages of key ", key), reached[key], count)
	}
}

func TestWorkersShareAnOrderedTransportAndKeepEachKeysOrder(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, ordered)
	p.seedKeys("orders", 60, 10)
	worker := p.keyedWorker(`if (!@mkdir("busy{$m['payload']['k']}")) note('overlaps', $name);
		note('workers', getenv('WORKER')); while (count(array_unique(file('workers'))) < 2) usleep(10000);
		usleep(random_int(0, 4000));
		if ($m['attempt'] === 1 && random_int(0, 9) === 0) $reply['result'] = 'retry';
		@rmdir("busy{$m['payload']['k']}");`)
	var workers []*process
	for _, name := range []string{"first", "second"} {
		p.setenv("WORKER", name)
		workers = append(workers, p.start("consume", "orders", "--concurrency=4", worker))
	}
	p.waitCount("true", 0)
	for _, w := range workers {
		w.stop()
	}
	p.expectOrder(60, 10)
	equal(t, "handled", len(p.lines("done")), 600)
	equal(t, "overlaps", len(p.lines("overlaps")), 0)
}

func TestRowThatCommitsLateIsNotOvertakenByItsSuccessor(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, ordered)
	late, err := p.db.Begin(context.Background())
	must(t, err)
	_, err = late.Exec(context.Background(), insertKeyedSQL("orders", "a1"))
	must(t, err)
	p.sendKeyed("b1 b2")
	equal(t, "before the commit", p.drainKeyed(""), "b1 b2")
	w := p.start("consume", "orders", p.keyedWorker(""))
	p.sendKeyed("b3")
	p.waitLines("done", 3)

	w.signal(syscall.SIGSTOP)
	must(t, late.Commit(context.Background()))
	p.sendKeyed("a2")
	w.signal(syscall.SIGCONT)
	p.waitLines("done", 5)
	w.stop()
	equal(t, "done", p.done(), "b1 b2 b3 a1 a2")
}

func TestKeyWaitsForItsRetryWhileOtherKeysFlow(t *testing.T) {
	t.Parallel()
	for _, result := range []string{"retry", "unavailable"} {
		t.Run(result, func(t *testing.T) {
			t.Parallel()
			p := newKeyed(t, ordered)
			p.sendKeyed("a1 a2 b1 b2")
			equal(t, "meanwhile", p.drainKeyed(`if ($name === 'a1') $reply = ['result' => '`+result+`', 'delay_ms' => 3600000] + $reply;`), "b1 b2")
			equal(t, "a2 waits for", p.ok("show", "orders", "2", "--format=json").records()[0]["waits_for"], any("message 1"))
			p.sendKeyed("a3")
			equal(t, "in another run", p.drainKeyed(""), "")
			p.makeDue()
			equal(t, "once it is due", p.drainKeyed(""), "a1 a2 a3")
		})
	}
}

func TestDelayedMessageJoinsItsLineWhenItComesDue(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, ordered)
	p.sendKeyed("a1 a2 a3")
	p.exec("UPDATE messenger_messages SET available_at = available_at + interval '1 hour' WHERE id = 1")
	w := p.start("consume", "orders", "--concurrency=3", p.keyedWorker(`note('started', $name); await('go');`))
	p.waitLines("started", 1)
	p.exec("UPDATE messenger_messages SET available_at = " + utcNow + " + interval '1 s' WHERE id = 1")
	eventually(t, "it is in line", func() bool {
		return p.ok("show", "orders", "1", "--format=json").records()[0]["waits_for"] == "message 2" && p.number("SELECT count(position) FROM msgctl.key_lines") == 3
	})
	p.sendKeyed("a4")
	p.write("go", "")
	p.waitLines("done", 4)
	w.stop()
	equal(t, "done", p.done(), "a2 a3 a1 a4")
}

func TestChangeOfKeyAppliesToTheMessagesThatWait(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, ordered)
	p.sendKeyed("a1 a2 b1 c1 c3")
	const putOff = `if ($name === 'a1') $reply = ['result' => 'retry', 'delay_ms' => 3600000] + $reply;`
	p.ok("consume", "orders", "--limit=1", p.keyedWorker(putOff))
	p.keyedSettings("key: n, ordered: true")
	equal(t, "by n", p.drainKeyed(putOff), "a2 c3")
	p.keyedSettings(ordered)
	p.sendKeyed("a4")
	equal(t, "by k again", p.drainKeyed(putOff), "b1 c1")
	p.makeDue()
	equal(t, "the rest", p.drainKeyed(""), "a1 a4")

	p.exec("UPDATE msgctl.key_indexes SET used_at = now() - interval '2 days'")
	w := p.start("consume", "orders", "--exec=true")
	eventually(t, "the old index is gone", func() bool {
		return p.number("SELECT count(*) FROM msgctl.key_indexes")+p.number("SELECT count(*) FROM msgctl.key_lines") == 1
	})
	w.stop()
}

func TestIndexOfKeysMendsItself(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ change, want string }{
		"the first is deleted":   {"DELETE FROM messenger_messages WHERE id = 1", "a2 a3"},
		"the first is moved":     {"UPDATE messenger_messages SET queue_name = 'other' WHERE id = 1", "a2 a3"},
		"an old row is moved in": {"UPDATE messenger_messages SET queue_name = 'orders' WHERE id = 4", "b1"},
		"ids start again":        {"TRUNCATE messenger_messages RESTART IDENTITY;" + insertKeyedSQL("orders", "c1 a7") + "; UPDATE messenger_messages SET created_at = created_at + interval '1 s'", "a7 c1"},
		"the lines are lost":     {"DELETE FROM msgctl.key_lines; UPDATE messenger_messages SET available_at = created_at", "a1 a2 a3"},
		"the turns are lost":     {"DELETE FROM msgctl.key_turns; UPDATE messenger_messages SET available_at = created_at", "a1 a2 a3"},
		"the progress is lost":   {"DELETE FROM msgctl.key_indexes; UPDATE messenger_messages SET available_at = created_at", "a1 a2 a3"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newKeyed(t, ordered)
			p.sendKeyed("a1 a2 a3")
			p.exec(insertKeyedSQL("other", "b1") + ";" + insertKeyedSQL("orders", "z1"))
			w := p.start("consume", "orders", p.keyedWorker(`if ($name === 'a1' && $m['attempt'] === 1) $reply = ['result' => 'retry', 'delay_ms' => 3600000] + $reply;`))
			p.waitCount("queue_name = 'orders'", 3)
			eventually(t, "the key sleeps", func() bool { return p.number("SELECT count(sleeps_until) FROM msgctl.key_turns") == 1 })
			p.write("done", "")
			p.exec(c.change)
			p.waitLines("done", len(strings.Fields(c.want)))
			w.stop()
			done := p.lines("done")
			slices.SortStableFunc(done, func(a, b string) int { return int(a[0]) - int(b[0]) })
			equal(t, "done", strings.Join(done, " "), c.want)
		})
	}
}

func TestKilledWorkersMessageStaysFirst(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, ordered)
	p.sendKeyed("a1 a2")
	killed := p.start("consume", "orders", quickDeath, "--exec", gated)
	p.waitLines("started", 1)
	p.sendKeyed("b1")
	w := p.start("consume", "orders", quickDeath, p.keyedWorker(""))
	p.waitLines("done", 1)
	killed.signal(syscall.SIGKILL).wait(-1)
	p.waitLines("done", 3)
	w.stop()
	equal(t, "done", p.done(), "b1 a1 a2")
}

func TestOrderHoldsForEveryKindOfHandler(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, ordered+", inbox: true")
	p.exec("CREATE TABLE effects (id serial, name text)")
	p.seedKeys("orders", 50, 20)
	p.ok("consume", "orders", "--until-empty", "--concurrency=4", "--sql=INSERT INTO effects (name) VALUES (concat(@payload->>'k', @payload->>'n'))")
	p.write("done", strings.Join(column[string](p, "SELECT name FROM effects ORDER BY id"), "\n"))
	p.expectOrder(50, 20)

	p.write("done", "")
	p.seedKeys("orders", 3, 8)
	p.ok("consume", "orders", "--until-empty", "--concurrency=4", `--exec=tr -cd '0-9-' | xargs echo >> done`)
	p.expectOrder(3, 8)
}

func TestMessageThatLacksTheFieldOfItsKeyFailsAndDoctorSeesItFirst(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, "key: K, ordered: true")
	p.sendKeyed("a1 a2 a3")
	contains(t, p.findings(2), "keys:problem", "3 of the messages", `"K"`)
	p.drainKeyed("")
	equal(t, "done", p.done(), "")
	contains(t, p.failures()[0]["error"].(string), `no field "K"`)

	p.keyedSettings(ordered)
	p.ok("failed:retry", "--all", "--force")
	p.findings(0)
	p.drainKeyed("")
	equal(t, "done once the key is mended", p.done(), "a1 a2 a3")
}

func TestMessagesWithANullKeyOrAnExemptTypeAreNotOrdered(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, `key: {'App\Ping': ~, '*': k}, ordered: true`)
	p.seed("orders", 1, 2)
	p.insert("orders", `{"k":null}`+"\n", `{"type":"A"}`)
	p.insert("orders", "not a message", "[]")
	w := p.start("consume", "orders", "--concurrency=3", "--until-empty", "--exec", gated)
	p.waitLines("started", 3)
	p.write("go", "")
	equal(t, "warnings", strings.Count(w.wait(0).all(), "WARN"), 0)
	equal(t, "rows", p.queues(), "failed.undecodable=1")
}

func TestKeySettingsThatCannotBeHonouredAreRefusedByName(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, "")
	p.sendKeyed("a1")
	before := p.snapshot()
	refused := func(settings string, want ...string) {
		t.Helper()
		p.keyedSettings(settings)
		contains(t, p.start("consume", "orders", "--until-empty", "--exec=true").wait(1).all(), want...)
	}
	refused("ordered: true", `"orders" has no key`)
	refused("limits: {rate: fast}", "limits.rate", "10/s")
	p.exec("ALTER SEQUENCE messenger_messages_id_seq CACHE 10")
	refused(ordered, "CACHE 1")
	p.exec("DROP TABLE msgctl.key_lines, msgctl.permits")
	refused(ordered, `"orders"`, "setup-transports")
	refused("limits: {concurrency: 1}", `"orders"`, "setup-transports")
	equal(t, "rows", p.snapshot(), before)

	// Any query of these tables would now fail or wait.
	p.begin("LOCK msgctl.key_indexes, msgctl.key_turns, msgctl.key_holds")
	p.keyedSettings("")
	out := p.ok("consume", "orders", "--until-empty", "--exec=true").all()
	contains(t, out, "handled=1")
	equal(t, "warnings", strings.Count(out, "WARN"), 0)
}

func TestShortRunWaitsForAFirstMessageThatIsLocked(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, ordered)
	p.sendKeyed("a1 a2 b1")
	unlock := p.begin("SELECT FROM messenger_messages WHERE id = 1 FOR UPDATE")
	w := p.start("consume", "orders", "--until-empty", p.keyedWorker(""))
	p.waitCount("true", 2)
	select {
	case <-w.exited:
	case <-time.After(time.Second):
	}
	unlock()
	w.wait(0)
	equal(t, "done", p.done(), "b1 a1 a2")
}
