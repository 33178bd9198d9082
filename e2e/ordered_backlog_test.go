package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// These tests are about ordered keys with a long backlog of fast messages.

// amidBacklog has a worker do something once, after many quick successes. It notes that in "stopped".
func amidBacklog(code string) string {
	return `if ($n > 200 && !file_exists('stopped')) { note('stopped', $n); ` + code + ` }`
}

func TestFailuresAmidAFastBacklogKeepEachKeysOrder(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, ordered)
	p.bulk = true
	p.seedKeys("orders", 8, 600)
	worker := p.keyedWorker(`if ($m['attempt'] === 1 && ($n + 37 * (int) $name) % 290 === 0) $reply['result'] = 'retry';
		if ($name === '3-500' && !file_exists('mended')) $reply['result'] = 'fail';`)
	p.ok("consume", "orders", "--until-empty", "--concurrency=2", worker)
	equal(t, "rows", p.queues(), "failed=1 orders=100")
	p.write("mended", "")
	p.ok("failed:retry", "--all", "--force")
	p.ok("consume", "orders", "--until-empty", "--concurrency=2", worker)
	p.expectOrder(8, 600)
	equal(t, "handled", len(p.lines("done")), 8*600)
}

func TestRepeatAfterADeathNeverFollowsALaterMessageOfItsKey(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, ordered)
	p.bulk = true
	p.seedKeys("orders", 1, 400)
	p.exec(`CREATE FUNCTION slowly() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.015) FROM gone WHERE id > 250; RETURN NULL; END';
		CREATE TRIGGER slowly AFTER DELETE ON messenger_messages REFERENCING OLD TABLE AS gone EXECUTE FUNCTION slowly()`)
	killed := p.start("consume", "orders", quickDeath, p.keyedWorker(`note('ran', $n);
		if ($n === 270 && !file_exists('stopped')) { note('stopped', $n); exec('kill -9 '.file_get_contents('pid')); sleep(600); }`))
	p.write("pid", fmt.Sprint(killed.cmd.Process.Pid))
	killed.wait(-1)
	p.exec("DROP TRIGGER slowly ON messenger_messages")
	w := p.start("consume", "orders", quickDeath, "--worker=php worker.php")
	p.waitCount("true", 0)
	w.stop()
	equal(t, "what ran, with each repeat left out that follows at once", fmt.Sprint(slices.Compact(p.lines("ran"))), fmt.Sprint(numbers(1, 400)))
}

func TestKeyWaitsAtARowThatIsLocked(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, ordered)
	p.bulk = true
	p.seedKeys("orders", 1, 700)
	unlock := p.begin("SELECT FROM messenger_messages WHERE id = 600 FOR UPDATE")
	w := p.start("consume", "orders", p.keyedWorker(""))
	p.waitCount("id < 600 OR delivered_at IS NOT NULL", 0)
	equal(t, "handled meanwhile", len(p.lines("done")), 599)
	unlock()
	p.waitCount("true", 0)
	w.stop()
	p.expectOrder(1, 700)
}

func TestMessageOfAKilledWorkerStaysFirst(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, ordered)
	p.bulk = true
	p.seedKeys("orders", 1, 700)
	killed := p.start("consume", "orders", quickDeath, p.keyedWorker(amidBacklog("sleep(600);")))
	p.waitLines("stopped", 1)
	killed.signal(syscall.SIGKILL).wait(-1)
	w := p.start("consume", "orders", quickDeath, p.keyedWorker(""))
	p.waitCount("true", 0)
	w.stop()
	p.expectOrder(1, 700)
}

func TestRetriedMessageDoesNotRunBesideAnotherOfItsKey(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, "key: k, ordered: {on_failure: continue}")
	p.bulk = true
	p.seedKeys("orders", 1, 700)
	worker := p.keyedWorker(`if ($n === 1 && !file_exists('stopped')) $reply['result'] = 'fail';` + amidBacklog("await('go');"))
	w := p.start("consume", "orders", worker)
	p.waitLines("stopped", 1)
	p.ok("failed:retry", "--all", "--force")
	p.ok("consume", "orders", "--until-empty", worker)
	equal(t, "another worker has run it meanwhile", slices.Contains(p.lines("done"), "1-1"), false)
	p.write("go", "")
	p.waitCount("true", 0)
	w.stop()
	equal(t, "handled", len(p.lines("done")), 700)
}

func TestRetriedMessageGoesAheadOfRowsThatANewIndexHasFoundClaimed(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, ordered)
	p.bulk = true
	p.seedKeys("orders", 1, 20)
	p.exec("UPDATE messenger_messages SET delivered_at = " + utcNow + " WHERE id <= 4")
	worker := p.keyedWorker(`if ($n === 1 && !file_exists('mended')) $reply['result'] = 'fail';`)
	p.ok("consume", "orders", "--until-empty", worker)
	p.exec("UPDATE messenger_messages SET delivered_at = NULL")
	p.ok("consume", "orders", "--until-empty", worker)
	equal(t, "rows", p.queues(), "failed=1 orders=19")
	p.write("mended", "")
	p.ok("failed:retry", "--all", "--force")
	p.ok("consume", "orders", "--until-empty", worker)
	p.expectOrder(1, 20)
}

// After a restore, the index may be built while the rows of one claim are given back one by one.
func TestRowsThatANewIndexHasFoundClaimedGoBackToTheirPlaces(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, ordered)
	p.sendKeyed("a1 a2 a3 a4 b1 b2 b3 b4")
	p.exec("UPDATE messenger_messages SET delivered_at = " + utcNow + " WHERE id IN (2, 3, 5, 7)")
	equal(t, "handled while some are claimed", p.drainKeyed(""), "")
	p.exec("UPDATE messenger_messages SET delivered_at = NULL WHERE id <= 5")
	equal(t, "handled while b3 is claimed", p.drainKeyed(""), "a1 a2 a3 a4")
	p.exec("UPDATE messenger_messages SET delivered_at = NULL")
	equal(t, "handled in the end", p.drainKeyed(""), "b1 b2 b3 b4")
}

func TestDelayedRowThatANewIndexHasFoundClaimedKeepsThePlaceOfItsDueTime(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, ordered)
	p.bulk = true
	add := func(body string, count int, sent, due string) {
		p.exec(`INSERT INTO messenger_messages (body, headers, queue_name, created_at, available_at) SELECT $1, '{"type":"A"}', 'orders', `+
			utcNow+` - $3::interval, `+utcNow+` - $4::interval FROM generate_series(1, $2::int)`, body, count, sent, due)
	}
	add(`{"k":"a","n":2}`, 1, "5 hours", "2 hours")
	add(`{"k":null,"n":0}`, 5100, "4 hours", "4 hours") // which is more than the index reads at once
	add(`{"k":"a","n":1}`, 1, "3 hours", "3 hours")
	add(`{"k":"a","n":3}`, 1, "1 hour", "1 hour")
	p.exec("UPDATE messenger_messages SET delivered_at = " + utcNow + " WHERE id = 1")
	equal(t, "its key has run meanwhile", strings.Contains(p.drainKeyed(""), "a"), false)
	p.exec("UPDATE messenger_messages SET delivered_at = NULL")
	equal(t, "handled", p.drainKeyed(""), "a1 a2 a3")
}

func TestFailedMessageGoesFirstFromBehindALargeBacklog(t *testing.T) {
	t.Parallel()
	for name, meanwhile := range map[string]string{
		"after a restart":  "SELECT",
		"with a new index": "TRUNCATE msgctl.key_indexes, msgctl.key_lines, msgctl.key_turns, msgctl.key_holds",
		"with an index that was out of use when it failed": "TRUNCATE msgctl.key_holds; UPDATE msgctl.key_indexes SET used_at = now() - interval '2 hours'",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newKeyed(t, ordered)
			p.bulk = true
			p.sendKeyed("a1")
			p.drainKeyed(`$reply = ['result' => 'fail'] + $reply;`)
			p.exec(insertKeyedSQL("orders", "a2") + ", generate_series(1, 30000)")
			p.ok("failed:retry", "--all", "--force")
			p.exec(meanwhile)
			p.ok("consume", "orders", "--limit=2", p.keyedWorker(""))
			equal(t, "done", p.done(), "a1 a2")
		})
	}
}

func TestRestartedWorkerStartsBeforeItHasReadTheBacklog(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, ordered)
	p.bulk = true
	p.sendKeyed("b1")
	p.drainKeyed("")
	p.exec(insertKeyedSQL("orders", "a1") + ", generate_series(1, 20000)")
	// The last page of the backlog cannot be entered in the index.
	p.exec("ALTER TABLE msgctl.key_lines ADD CHECK (id < 19000)")
	w := p.start("consume", "orders", "--limit=1", p.keyedWorker(""))
	p.waitLines("done", 1)
	w.wait(0)
}

func TestShortLivedWorkersEndAHoldBehindManyOtherRows(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, ordered)
	p.bulk = true
	p.seed("other", 1, 60_000)
	p.sendKeyed("a1 a2")
	p.drainKeyed(`$reply = ['result' => 'fail'] + $reply;`)
	p.ok("failed:remove", "--all", "--force")
	eventually(t, "the key goes on", func() bool {
		p.ok("consume", "orders", "--time-limit=2", p.keyedWorker(""))
		return p.done() == "a2"
	})
}
