package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func TestQueuesDrainInOrderOfPriority(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.seed("low", 7, 9)
	p.seed("high", 1, 3)
	p.seed("other", 10, 10)
	p.seed("medium", 4, 6)
	var order []float64
	for _, payload := range p.ok("consume", "high", "medium", "low", "--until-empty", "--exec", "cat").records() {
		order = append(order, payload["n"].(float64))
	}
	equal(t, "order", order, []float64{1, 2, 3, 4, 5, 6, 7, 8, 9})
	equal(t, "rows", p.queues(), "other=1")
}

// The poll is an hour away, so only LISTEN can wake the worker.
func TestHighIsNextAfterTheRunningHandler(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	w := p.start("consume", "high", "medium", "low", "--sleep=3600", "--exec", `echo $MESSAGE_TRANSPORT >> started; sleep 0.06; [ $MESSAGE_TRANSPORT != low ] || until [ -e go ]; do sleep 0.02; done`)
	p.waitListening()
	for _, queue := range []string{"medium", "high"} {
		p.seed(queue, 1, 1)
		p.waitCount("true", 0)
	}
	p.seed("low", 1, 1000)
	p.waitLines("started", 3)
	p.seed("high", 2, 2)
	p.write("go", "")
	p.waitLines("started", 5)
	w.stop()
	equal(t, "order", p.lines("started")[:5], []string{"medium", "high", "low", "high", "low"})
}

func TestUnstartedClaimsGoBackWhenAHandlerTurnsSlow(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.seed("low", 1, 2000)
	w := p.start("consume", "high", "low", "--until-empty", "--worker", p.phpWorker(`note('seen', $n); if (($GLOBALS['seen'] = ($GLOBALS['seen'] ?? 0) + 1) === 500) await('go');`))
	p.waitLines("seen", 500)
	p.waitCount("delivered_at IS NOT NULL", 1)
	equal(t, "rows left", p.count("true"), 1501)
	p.seed("high", 9999, 9999)
	p.write("go", "")
	w.wait(0)
	seen := p.lines("seen")
	equal(t, "next message", seen[500], "9999")
	equal(t, "messages handled", len(seen), 2001)
}

func TestFastMessagesShareTransactions(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.bulk = true
	p.exec(`CREATE TABLE deletes (xid text);
		CREATE FUNCTION log_delete() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO deletes VALUES (txid_current()); RETURN NULL; END';
		CREATE TRIGGER log_delete AFTER DELETE ON messenger_messages EXECUTE FUNCTION log_delete()`)
	p.seed("async", 1, 5000)
	p.ok("consume", "async", "--until-empty", "--worker", p.phpWorker(""))
	equal(t, "rows", p.queues(), "")
	if n := p.number("SELECT count(DISTINCT xid) FROM deletes"); n > 2500 {
		t.Fatalf("%d transactions acknowledged 5000 messages", n)
	}
}

func TestDelayedRowRunsWhenDueAndNotBefore(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.seed("async", 1, 1)
	p.exec("UPDATE messenger_messages SET available_at = available_at + interval '1 day'")
	p.ok("consume", "async", "--until-empty", "--exec", "cat >> handled")
	equal(t, "handled early", len(p.lines("handled")), 0)

	// With the poll an hour away, a timer has to wake the worker.
	due := p.number("UPDATE messenger_messages SET available_at = " + utcNow + " + interval '3 s' RETURNING extract(epoch FROM available_at)::bigint")
	p.ok("consume", "async", "--limit=1", "--sleep=3600", "--exec", "date +%s > handled")
	if at := p.lines("handled")[0]; at < fmt.Sprint(due) {
		t.Fatalf("handled at %s, due at %d", at, due)
	}
}

func TestConcurrencyRunsThatManyAtOnce(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.seed("async", 1, 9)
	w := p.start("consume", "async", "--until-empty", "--concurrency=4", "--exec", gated)
	p.waitLines("started", 4)
	equal(t, "claimed", p.count("delivered_at IS NOT NULL"), 4)
	equal(t, "open transactions", p.number("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND state = 'idle in transaction' AND now() - xact_start > '1s'"), 0)
	p.write("go", "")
	w.wait(0)
	equal(t, "handled", len(p.lines("started")), 9)
}

func TestLimitsStopTheWorker(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.seed("async", 1, 1000)
	worker := p.phpWorker(`note('seen', $n); if ($n > 600) $reply['result'] = 'fail';`)
	p.ok("consume", "async", "-l", "500", "--concurrency=3", "--worker", worker)
	equal(t, "after --limit", p.queues(), "async=500")
	p.ok("consume", "async", "-f", "2", "--worker", worker)
	equal(t, "after --failure-limit", p.queues(), "async=398 failed=2")
	p.ok("consume", "async", "-m", "1k", "--exec", "true")
	equal(t, "after --memory-limit", p.queues(), "async=397 failed=2")
	p.ok("consume", "idle", "-t", "1", "--sleep=3600", "--worker", worker)
	equal(t, "claimed", p.count("delivered_at IS NOT NULL"), 0)
	equal(t, "handled", len(p.lines("seen")), 602)
}

func TestExpiredClaimIsTakenOver(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.seed("async", 1, 2)
	p.exec("UPDATE messenger_messages SET delivered_at = " + utcNow + " - id * interval '40 minutes'")
	equal(t, "handled", p.ok("consume", "async", "--until-empty", "--exec", "cat").stdout.String(), "{\"n\":2}\n")
}

// Every kind of outcome is dropped once the claim has passed to another worker.
func TestFrozenWorkerWritesNothing(t *testing.T) {
	t.Parallel()
	for _, status := range []string{"0", "1", "65", "69"} {
		t.Run("exit "+status, func(t *testing.T) {
			t.Parallel()
			p := newProject(t, "transports: {async: 'doctrine://default?queue_name=async&redeliver_timeout=1'}")
			p.seed("async", 1, 1)
			frozen := p.start("consume", "--exec", gated+"; exit "+status)
			p.waitLines("started", 1)
			frozen.signal(syscall.SIGSTOP)
			other := p.start("consume", "--limit=1", "--exec", "cat >> taken; until [ -e finish ]; do sleep 0.02; done")
			p.waitLines("taken", 1)

			p.write("go", "")
			frozen.signal(syscall.SIGCONT).waitLog("claim was lost")
			frozen.stop()
			equal(t, "rows", p.queues(), "async=1")
			equal(t, "untouched and claimed", p.count(`headers = '{"type":"App\\Ping"}' AND delivered_at IS NOT NULL`), 1)
			p.write("finish", "")
			other.wait(0)
			equal(t, "rows", p.queues(), "")
		})
	}
}

func TestUndecodableRowsAreSetAside(t *testing.T) {
	t.Parallel()
	for queue, yaml := range map[string]string{
		"failed.undecodable":        fastRetries,
		"msgctl_failed.undecodable": "transports: {async: 'doctrine://default?queue_name=async'}",
	} {
		t.Run(queue, func(t *testing.T) {
			t.Parallel()
			p := newProject(t, yaml)
			p.symfony("send", "async", "--count=5")
			p.exec(`UPDATE messenger_messages SET body = left(body, 200) WHERE id = 2;
				UPDATE messenger_messages SET headers = '{"type": oops' WHERE id = 3;
				UPDATE messenger_messages SET body = '{"n":', headers = '{"type":"A"}' WHERE id = 4`)
			const bytesSQL = "SELECT body || headers FROM messenger_messages WHERE id IN (2, 3, 4) OR id > 5 ORDER BY 1"
			before := column[string](p, bytesSQL)

			got := p.ok("consume", "async", "--until-empty", "--exec", "cat")
			equal(t, "handled", len(got.records()), 2)
			equal(t, "rows", p.queues(), queue+"=3")
			equal(t, "rows that grew much", p.count("length(headers) > 500"), 0)
			contains(t, p.ok("stats").all(), queue)
			contains(t, p.ok("failed:show").all(), "(undecodable)", "cut short", "not a JSON object", "not valid JSON")

			// Symfony would delete them, so only an operator who names them can put them back.
			contains(t, p.start("failed:retry", "--all", "--force").wait(2).all(), "3 messages left in place", "cannot be decoded")
			p.ok(append([]string{"failed:retry", "--force", "--to=async"}, column[string](p, "SELECT id::text FROM messenger_messages")...)...)
			equal(t, "bytes", column[string](p, bytesSQL), before)
		})
	}
}

func TestClaimsAreBoundedByBytes(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.seed("async", 1, 20)
	p.exec(`UPDATE messenger_messages SET body = '"' || repeat('x', 5 << 20) || '"'`)
	w := p.start("consume", "async", "--fetch-size=20", "--exec", "echo x >> started; until [ -e go ]; do sleep 0.02; done")
	p.waitLines("started", 1)
	equal(t, "claimed", p.count("delivered_at IS NOT NULL"), 4)
	w.signal(syscall.SIGTERM)
	p.write("go", "")
	w.wait(0)
}

func TestMessageWithAChainIsFailedNotDropped(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.insert("async", "{}", `{"type":"A","X-Message-Stamp-Symfony\\Component\\Messenger\\Stamp\\ChainStamp":"[{}]"}`)
	equal(t, "handled", p.ok("consume", "async", "--until-empty", "--exec", "cat").stdout.String(), "")
	contains(t, p.failures()[0]["error"].(string), "ChainStamp")
}

func TestStoredTimesFollowTheTimezoneSettingAlone(t *testing.T) {
	t.Parallel()
	for _, zone := range []string{"UTC", "Asia/Tokyo"} {
		t.Run(zone, func(t *testing.T) {
			t.Parallel()
			p := newProject(t, "")
			p.exec("ALTER DATABASE " + p.database + " SET timezone = 'America/New_York'")
			p.setenv("TZ", "Europe/Berlin")
			now := "date_trunc('second', now() AT TIME ZONE '" + zone + "')"
			p.seed("async", 1, 2)
			p.exec("UPDATE messenger_messages SET created_at = " + now + ", available_at = " + now + " + (id - 1) * interval '30 minutes'")
			if zone != "UTC" {
				contains(t, p.ok("stats").stderr.String(), "9h0m0s in the future", "set timezone")
				w := p.start("consume", "async", "--exec", "cat >> early")
				w.waitLog("in the future")
				w.stop()
				equal(t, "handled in the wrong zone", len(p.lines("early")), 0)
				p.setenv("MSGCTL_TIMEZONE", zone)
			}
			equal(t, "handled", p.ok("consume", "async", "--until-empty", "--exec", "cat; exit 65").stdout.String(), "{\"n\":1}\n")
			equal(t, "written in the zone", p.count("queue_name = 'failed' AND created_at = available_at AND created_at BETWEEN "+now+" - interval '10 minutes' AND "+now), 1)
		})
	}
}

// It may refuse loudly, at the commit, and without a word.
func TestSourceRowStaysWhenTheFailureTableRefusesIt(t *testing.T) {
	t.Parallel()
	const function = "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN %s; END$$; "
	for name, refusal := range map[string]string{
		"constraint": "ALTER TABLE failures ADD CHECK (false)",
		"deferred":   fmt.Sprintf(function, "RAISE 'no'") + "CREATE CONSTRAINT TRIGGER refuse AFTER INSERT ON failures INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION refuse()",
		"silent":     fmt.Sprintf(function, "RETURN NULL") + "CREATE TRIGGER refuse BEFORE INSERT ON failures FOR EACH ROW EXECUTE FUNCTION refuse()",
	} {
		for _, connection := range []string{"default", "other"} {
			t.Run(name+"/"+connection, func(t *testing.T) {
				t.Parallel()
				other := emptyProject(t)
				p := newProject(t, fmt.Sprintf(`
connections: {other: '%s'}
failure_transport: failed
transports:
  async: doctrine://default?queue_name=async
  failed: doctrine://%s?table_name=failures`, server.URL(other.database), connection))
				holder := map[string]*project{"default": p, "other": other}[connection]
				holder.exec(refusal)
				p.seed("async", 1, 2)

				contains(t, p.ok("consume", "async", "--limit=2", "--exec", `grep -q 2 || exit 65`).all(), "refused a message")
				equal(t, "the source row", p.count(`body = '{"n":1}' AND headers LIKE '%did not take it%' AND headers NOT LIKE '%Stamp%' AND delivered_at IS NULL`), 1)
				equal(t, "rows", p.queues(), "async=1")
				equal(t, "failures", holder.number("SELECT count(*) FROM failures"), 0)
			})
		}
	}
}

func TestRowSizeLevelsOffOverManyRetries(t *testing.T) {
	t.Parallel()
	p := newProject(t, strings.Replace(fastRetries, "max_retries: 2", "max_retries: 59", 1))
	p.bulk = true
	p.symfony("send", "async")
	p.ok("consume", "async", "-q", "--until-empty", "--worker", p.phpWorker(`note('seen', "{$m['attempt']} {$m['message_id']}");
		$reply = ['id' => $m['id'], 'result' => 'retry', 'error' => "error {$m['attempt']} ".str_repeat('x', 100000)];`))
	seen := p.lines("seen")
	equal(t, "last attempt, with the first one's id", seen[len(seen)-1], "60 "+strings.Fields(seen[0])[1])
	equal(t, "small rows with the first and the latest error", p.count("length(body) < 110000 AND body LIKE '%error 1 x%error 60 x%'"), 1)
	contains(t, p.symfony("failed-show").all(), "error 60 x")
}

func TestAllFollowsPriorityAndPatterns(t *testing.T) {
	t.Parallel()
	p := newProject(t, `
handler: {exec: [sh, -c, 'echo $MESSAGE_TRANSPORT']}
transports:
  mail_a: doctrine://default?queue_name=a
  mail_b: {dsn: 'doctrine://default?queue_name=b', priority: 5}
  sms: {dsn: 'doctrine://default?queue_name=c', handler: {exec: 'echo own'}}
  now: sync://`)
	for _, c := range []struct{ args, want []string }{
		{[]string{"--all"}, []string{"mail_b", "mail_a", "own"}},
		{[]string{"--all", "--exclude-receivers=mail_b"}, []string{"mail_a", "own"}},
		{[]string{"sms", "mail_.*", "mail_a"}, []string{"own", "mail_a", "mail_b"}},
	} {
		p.exec("DELETE FROM messenger_messages")
		for _, queue := range []string{"a", "b", "c"} {
			p.seed(queue, 1, 1)
		}
		equal(t, fmt.Sprint(c.args), splitLines(p.ok(slices.Concat([]string{"consume", "--until-empty"}, c.args)...).stdout.String()), c.want)
	}
}

func TestAFewUnavailableMessagesKeepTheOrderStrict(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.seed("high", -2, 3)
	p.seed("low", 4, 4)
	p.ok("consume", "high", "low", "--limit=3", "--worker", p.phpWorker(`if ($n <= 1) $reply['result'] = 'unavailable'; else note('seen', $n);`))
	equal(t, "order", p.lines("seen"), []string{"2", "3", "4"})
}

func TestRowThatCannotBeDeletedHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.seed("async", 1, 20)
	p.exec("CREATE TABLE pins (id bigint REFERENCES messenger_messages); INSERT INTO pins VALUES (6)")
	w := p.start("consume", "async", "--fetch-size=10", "--worker", p.phpWorker(`note('seen', $n);`))
	p.waitCount("true", 1)
	contains(t, w.stop().all(), "id=6", "foreign key")
	equal(t, "handled", len(p.lines("seen")), 20)
}

func TestOptionalFlagValueMayFollowASpace(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	contains(t, p.ok("consume", "--keepalive", "high", "--keepalive", "10", "--no-reset", "5", "--until-empty", "--exec=true").all(), "transports=high ")
}

func TestClosedStdoutCostsNoMessageAnAttempt(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.seed("async", 1, 5)
	handler := "'[ ! -e first ] || until [ -e go ]; do sleep 0.02; done; touch first; cat'"
	got := p.launch("", "sh", "-c", tools.Msgctl+" consume async --until-empty --exec "+handler+" | { head -1; exec <&-; touch go; }").wait(0)
	contains(t, got.all(), "stdout is closed")
	equal(t, "untouched rows", p.count(`headers = '{"type":"App\\Ping"}' AND delivered_at IS NULL`), 4)
}

func TestBatchIsDeletedOnlyWhereItIsStillOurs(t *testing.T) {
	t.Parallel()
	for name, upset := range map[string]string{"in place": "SELECT", "after a rewrite": "VACUUM FULL messenger_messages"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newProject(t, "")
			p.seed("async", 1, 40)
			w := p.start("consume", "async", "--until-empty", "--fetch-size=40", "--keepalive=600", "--worker", p.phpWorker(`if ($n === 1) { note('started', $n); await('go'); }`))
			p.waitLines("started", 1)
			p.exec("UPDATE messenger_messages SET delivered_at = delivered_at + '1s' WHERE id % 10 = 5") // as another worker's claim does
			p.exec(upset)
			p.write("go", "")
			contains(t, w.wait(0).all(), "handled=36")
			equal(t, "left", column[int](p, "SELECT id FROM messenger_messages ORDER BY 1"), []int{5, 15, 25, 35})
		})
	}
}
