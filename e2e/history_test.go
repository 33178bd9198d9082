package e2e

import (
	"fmt"
	"strings"
	"testing"
)

const withHistory = `
failure_transport: failed
history: {fields: [n]}
transports:
  events: {dsn: 'doctrine://default?queue_name=events', relay_to: async}
  async: {dsn: 'doctrine://default?queue_name=async', retry_strategy: {max_retries: 1, delay: 0}}
  failed: doctrine://default?queue_name=failed`

// story returns "transport state outcome" for each record that find prints.
func (p *project) story(args ...string) (steps []string) {
	p.t.Helper()
	for _, r := range p.ok(append([]string{"find", "--format=json"}, args...)...).records() {
		outcome, _ := r["outcome"].(string)
		steps = append(steps, strings.TrimSpace(fmt.Sprint(r["transport"], " ", r["state"], " ", outcome)))
	}
	return steps
}

func (p *project) outcomes() string {
	return strings.Join(column[string](p, "SELECT outcome || '=' || count(*) FROM msgctl.history GROUP BY outcome ORDER BY 1"), " ")
}

func TestFindTellsAnOrdersStoryAndOneTraceHoldsItsSpans(t *testing.T) {
	eachSerializer(t, func(t *testing.T, serializer string) {
		p := newProject(t, withHistory)
		collector := p.startCollector("http/protobuf")
		p.symfony("send", "events", serializer, "--start=4711", "--count=2")
		consume := []string{"consume", "events", "async", "--until-empty", "-v", "--worker", p.phpWorker(`
			if ($n === 4711 && $m['payload']['totalInCents'] > 0) { $reply['result'] = 'retry'; $reply['error'] = 'the total is wrong'; }`)}
		equal(t, "at first", p.story("n=4711"), []string{"events pending"})
		log := p.ok(consume...).all()
		failing := []string{"events handled forwarded", "async failed retried", "async failed failed"}
		equal(t, "after the failure", p.story("n=4711"), append(failing, "failed failed"))

		p.ok("failed:retry", "--where=n=4711", "--set=totalInCents=0", "--force")
		log += p.ok(consume...).all()
		equal(t, "in the end", p.story("n=4711"), append(failing, "async handled handled"))
		last := p.ok("find", "n=4711", "--format=json").records()[3]
		equal(t, "by its id", p.story(last["message_id"].(string)), p.story("n=4711"))
		contains(t, p.ok("find", "n=4711").all(), "forwarded to async", "attempt 2 failed for good: the total is wrong", "handled in")
		p.start("find", "n=4711", "--since=+1 hour").wait(2)

		var spans []string
		for _, s := range collector.spans(6) {
			if s["trace"] == last["trace_id"] {
				spans = append(spans, fmt.Sprint(s["name"], " ", s["kind"], " ", s["status"], " ", s["attributes"].(object)["messaging.message.id"] == last["message_id"]))
			}
		}
		equal(t, "spans", spans, []string{"send async Producer Unset true", "process async Consumer Error true", "process async Consumer Error true", "process async Consumer Unset true"})
		contains(t, log, fmt.Sprint("message_id=", last["message_id"], " trace_id=", last["trace_id"]), "duration=")

		// Each payload has a customerId, which is not listed.
		for place, text := range map[string]string{"log": log, "spans": fmt.Sprint(collector.spans(6)), "history": fmt.Sprint(column[string](p, "SELECT h::text FROM msgctl.history h"))} {
			equal(t, "a customer is named in the "+place, strings.Contains(text, "customer-"), false)
		}
		contains(t, p.start("find", "customerId=customer-11").wait(2).all(), "History does not keep customerId")
	})
}

func TestEveryWayOfSettlingLeavesOneEntry(t *testing.T) {
	t.Parallel()
	p := newProject(t, withHistory+"\n  recorded: {dsn: 'doctrine://default?queue_name=recorded', inbox: true, key: order.id, history: {fields: []}}")
	p.bulk = true
	p.seed("events", 1, 2000)
	p.insert("async", "not a message", "[]")
	p.ok("consume", "events", "async", "--until-empty", "--worker", p.phpWorker(`
		if ($n === 1) $reply['dispatch'] = [['type' => 'part', 'payload' => ['order' => ['id' => 7]], 'transport' => 'recorded']];
		if ($n === 2) $reply['result'] = 'fail';
		if ($n === 3) $reply = ['result' => 'unavailable', 'delay_ms' => 3600000] + $reply;`))
	equal(t, "outcomes", p.outcomes(), "failed=1 forwarded=2000 handled=1998 set_aside=1")
	contains(t, p.start("find", "n=3").wait(2).all(), "cannot read")
	p.exec("DELETE FROM messenger_messages WHERE body = 'not a message'")
	equal(t, "postponed", p.story("n=3"), []string{"events handled forwarded", "async delayed"})

	p.exec("INSERT INTO messenger_messages (body, headers, queue_name, created_at, available_at) SELECT body, headers, queue_name, created_at, available_at FROM messenger_messages WHERE queue_name = 'recorded'")
	p.ok("consume", "recorded", "--until-empty", "--sql=SELECT 1")
	equal(t, "by its key", sorted(p.story("order.id=7")), []string{"recorded handled duplicate", "recorded handled handled"})
	p.ok("failed:retry", "--where=n=2", "--handle", "--force", "--exec=true")
	equal(t, "retried in place", p.story("n=2"), []string{"events handled forwarded", "async failed failed", "async handled handled"})
}

func TestBrokersMessagesHaveAHistoryToo(t *testing.T) {
	eachBroker(t, func(t *testing.T, kind string) {
		s := newSubject(t, kind, freshDSN(t, kind), "history: {fields: [n]}")
		s.send(1, 3)
		s.ok("consume", "async", "--limit=4", "--worker", s.phpWorker(`if ($n === 2 && $m['attempt'] === 1) $reply['result'] = 'retry';`))
		equal(t, "story", s.story("n=2"), []string{"async failed retried", "async handled handled"})
		contains(t, s.ok("find", "n=2").all(), "still wait in a broker cannot be searched: async")
	})
}

func TestTroubleWithHistoryStopsNoMessage(t *testing.T) {
	t.Parallel()
	for _, trouble := range []string{"DROP TABLE msgctl.history", "ALTER TABLE msgctl.history ADD CHECK (false)", "LOCK msgctl.history"} {
		for _, handler := range []string{"--exec=true", "--sql=SELECT 1"} {
			t.Run(trouble+handler, func(t *testing.T) {
				t.Parallel()
				p := newProject(t, withHistory)
				p.seed("events", 1, 20)
				if strings.HasPrefix(trouble, "LOCK") {
					p.begin(trouble)
				} else {
					p.exec(trouble)
				}
				contains(t, p.ok("consume", "events", "async", "--until-empty", handler).all(), "handled=20 forwarded=20 retried=0", "cannot write the history")
				equal(t, "rows", p.queues(), "")
			})
		}
	}
}

func TestHistoryThatIsOffRunsNoQuery(t *testing.T) {
	t.Parallel()
	p := newProject(t, fastRetries)
	p.seed("async", 1, 20)
	p.begin("LOCK msgctl.history")
	out := p.ok("consume", "async", "--until-empty", "--exec=true").all() + p.start("find", "n=1").wait(2).all() + p.ok("stats", "--by=type").all()
	contains(t, out, "handled=20", "History is off")
	equal(t, "warnings", strings.Count(out, "WARN"), 0)
}

func TestWorkersPruneTheHistory(t *testing.T) {
	t.Parallel()
	p := newProject(t, withHistory)
	p.seed("async", 1, 2)
	p.ok("consume", "async", "--until-empty", "--exec=true")
	p.exec(`UPDATE msgctl.history SET finished_at = now() - interval '15 days' WHERE fields->>'n' = '1';
		INSERT INTO msgctl.history SELECT h.* FROM msgctl.history h, generate_series(1, 12000) WHERE fields->>'n' = '1'`)
	w := p.start("consume", "events")
	eventually(t, "one entry is left", func() bool { return p.outcomes() == "handled=1" })
	w.stop()
	equal(t, "the young one", p.story("n=2"), []string{"async handled handled"})
}

func TestStatsByType(t *testing.T) {
	t.Parallel()
	p := newProject(t, withHistory)
	p.seed("async", 1, 7)
	p.age("async", "100 s")
	p.ok("consume", "async", "--until-empty", "--worker", p.phpWorker(`usleep(20000); if ($n === 1 && $m['attempt'] === 1) $reply['result'] = 'retry';`))
	p.insert("async", "{}", `{"type":"Other"}`)
	rows := p.ok("stats", "--by=type", "--format=json").records()
	equal(t, "counts", fmt.Sprintln(len(rows), rows[0]["type"], rows[0]["backlog"], rows[0]["handled"], rows[0]["failure_rate"], rows[1]["backlog"], rows[1]["run_p95_seconds"]),
		"2 App\\Ping 0 7 0.125 1 <nil>\n")
	equal(t, "times", rows[0]["wait_p50_seconds"].(float64) >= 100 && rows[0]["run_p50_seconds"].(float64) >= 0.02, true)
	contains(t, p.ok("stats", "async", "--by=type").all(), "Failure rate", "12.5%")

	p.exec("UPDATE msgctl.history SET finished_at = now() + interval '1 hour'")
	watch := p.start("stats", "--watch")
	eventually(t, "it shows the type", func() bool { return strings.Contains(watch.stdout.String(), "0.7/s") })
	watch.stop()
	p.exec("UPDATE msgctl.history SET finished_at = now() - interval '2 hours'")
	equal(t, "rows of the last hour", len(p.ok("stats", "--by=type", "--format=json").records()), 1)
	equal(t, "rows of a day", len(p.ok("stats", "--by=type", "--since=1d", "--format=json").records()), 2)
}

func TestBrokersEntriesWaitOutAnOutageAndCostATableNone(t *testing.T) {
	t.Parallel()
	s := newSubject(t, "redis", freshDSN(t, "redis"), "")
	s.edit("msgctl.yaml", "transports:", "history: true\ntransports:")
	w := s.start("consume", "async", "table", "--exec=true")
	s.waitWorkers(1)
	must(t, server.Exec("postgres", "ALTER DATABASE "+s.database+" ALLOW_CONNECTIONS false"))
	s.exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'msgctl'")
	s.send(1, 1)
	w.waitLog("the history")
	must(t, server.Exec("postgres", "ALTER DATABASE "+s.database+" ALLOW_CONNECTIONS true"))
	s.seed("table", 2, 2)
	s.waitCount("true", 0)
	w.stop()
	equal(t, "outcomes", s.outcomes(), "handled=2")
}

func TestHistoryIsPrunedUnderAPublicationOfAllTables(t *testing.T) {
	t.Parallel()
	p := newProject(t, "history: {retention: 2s}"+fastRetries)
	equal(t, "tables without a replica identity", column[string](p, `SELECT oid::regclass::text FROM pg_class c
		WHERE relkind = 'r' AND relnamespace IN ('msgctl'::regnamespace, 'public'::regnamespace) AND relreplident <> 'f'
		  AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND (indisreplident OR indisprimary AND relreplident = 'd'))`), []string{})
	p.exec("CREATE PUBLICATION everything FOR ALL TABLES")
	p.seed("async", 1, 20)
	w := p.start("consume", "async", "--exec=true")
	p.waitCount("true", 0)
	eventually(t, "the entries are gone", func() bool { return p.outcomes() == "" })
	equal(t, "warnings", strings.Count(w.stop().all(), "WARN"), 0)
}
