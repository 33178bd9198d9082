package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestBacklogIsRelayedWithoutClaimsAndOddRowsGetTheirDue(t *testing.T) {
	t.Parallel()
	s := newSubject(t, "doctrine", freshDSN(t, "doctrine"), "")
	s.exec("ALTER TABLE subject ADD CHECK (body <> '{\"n\":5500}')")
	s.exec(`CREATE TABLE claimed (id bigint); CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO claimed VALUES (NEW.id); RETURN NULL; END $$;
		CREATE TRIGGER note AFTER UPDATE ON messenger_messages FOR EACH ROW EXECUTE FUNCTION note()`)
	s.seed("events", 1, 4500) // enough for relays without claims to start before the odd rows
	s.insert("events", "not a message", "[]")
	s.insert("events", `{"n":"`+strings.Repeat("x", 3<<20)+`"}`, `{"type":"A"}`)
	s.seed("events", 4501, 6000)
	contains(t, s.ok("consume", "events", "--until-empty").all(), "forwarded=6000 retried=1 failed=1 set_aside=1")
	equal(t, "rows", s.queues(), "failed.undecodable=1 failed=1")
	equal(t, "arrived", column[int](s.project, "SELECT unnest(ARRAY[count(*), count(DISTINCT body)]) FROM subject"), []int{6000, 6000})
	equal(t, "some had no claim", s.number("SELECT count(DISTINCT id) FROM claimed") < 5500, true)
}

func TestRelayedBacklogGivesWayToAnEarlierTransport(t *testing.T) {
	t.Parallel()
	p := newProject(t, `
transports:
  high: doctrine://default?queue_name=high
  events: {dsn: 'doctrine://default?queue_name=events', relay_to: slow}
  slow: doctrine://default?table_name=slow`)
	p.exec(`CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(0.2); RETURN NULL; END $$;
		CREATE TRIGGER dawdle AFTER INSERT ON slow EXECUTE FUNCTION dawdle()`)
	p.seed("events", 1, 20_000)
	w := p.start("consume", "high", "events", "--exec", gated)
	eventually(t, "the relay is under way", func() bool { return p.number("SELECT count(*) FROM slow") > 3000 })
	p.seed("high", 1, 1)
	p.waitLines("started", 1)
	eventually(t, "the relay rests", func() bool {
		before := p.count("true")
		time.Sleep(600 * time.Millisecond)
		return p.count("true") == before
	})
	equal(t, "some of the backlog waits", p.count("queue_name = 'events'") > 0, true)
	p.write("go", "")
	w.stop()
}

func TestTargetThatHangsAmidABacklogHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	p, far := newRelay(t)
	far.hangAt("> 4000", "pg_advisory_xact_lock_shared(1)")
	unlock := far.begin("SELECT pg_advisory_xact_lock(1)")
	p.seed("outbox", 1, 9000)
	p.exec(`UPDATE messenger_messages SET headers = '{"type":"A","X-Msgctl-Target":"far"}'`)
	w := p.start("consume", "outbox")
	const waiting = "SELECT xact_start::text FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'"
	eventually(t, "a forward waits", func() bool { return len(column[string](far, waiting)) > 0 })
	stalled := column[string](far, waiting)

	p.insert("outbox", "{}", `{"type":"A","X-Msgctl-Target":"near"}`)
	p.waitCount("queue_name = 'near'", 1)
	equal(t, "the write that is still waiting", slices.Contains(column[string](far, waiting), stalled[0]), true)
	unlock()
	p.waitCount("true", 1)
	w.stop()
	equal(t, "forwarded", far.queues(), "far=9000")
}

// newSplitRelay has 9,000 messages in an outbox. Those that match the SQL condition are for the target "odd", and the rest for "usual".
func newSplitRelay(t *testing.T, usual, odd *project, oddDSN, condition string) *project {
	p := newProject(t, fmt.Sprintf(`
connections: {usual: '%s', odd: '%s'}
transports:
  outbox: doctrine://default?queue_name=outbox
  usual: {dsn: 'doctrine://usual', outbox: outbox}
  odd: {dsn: '%s', outbox: outbox}`, server.URL(usual.database), server.URL(odd.database), oddDSN))
	p.exec(`INSERT INTO messenger_messages (body, headers, queue_name, created_at, available_at)
		SELECT '{"n":' || n || '}', '{"type":"A","X-Msgctl-Target":"' || CASE WHEN ` + condition + ` THEN 'odd' ELSE 'usual' END || '"}', 'outbox', '2020-01-01', '2020-01-01'
		FROM generate_series(1, 9000) n`)
	return p
}

// hangAt runs a statement when a message arrives whose number passes a comparison.
func (p *project) hangAt(comparison, statement string) {
	p.exec(`CREATE FUNCTION hang() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM ` + statement + `; RETURN NULL; END $$;
		CREATE TRIGGER hang AFTER INSERT ON messenger_messages FOR EACH ROW WHEN ((NEW.body::json->>'n')::int ` + comparison + `) EXECUTE FUNCTION hang()`)
}

func TestTargetThatHangsAmidABacklogDoublesNothingElsewhere(t *testing.T) {
	t.Parallel()
	for name, restart := range map[string]bool{"left alone": false, "stopped meanwhile": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			healthy, hung := emptyProject(t), emptyProject(t)
			p := newSplitRelay(t, healthy, hung, "doctrine://odd", "n % 100 = 0")
			hung.hangAt("> 4000", "pg_sleep(60)")
			w := p.start("consume", "outbox")
			if restart {
				eventually(t, "a forward hangs", func() bool {
					return hung.number("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'") > 0
				})
				w.stop()
				p.start("consume", "outbox")
			}
			p.waitCount("headers LIKE '%usual%'", 0)
			equal(t, "arrived", healthy.count("true"), 9000-90)
		})
	}
}

func TestBacklogReachesAFIFOQueueInOrder(t *testing.T) {
	t.Parallel()
	slow := emptyProject(t)
	p := newSplitRelay(t, slow, slow, sharedBroker(t, "sqs").DSN(freshName()+".fifo"), "n IN (3002, 8000)")
	slow.hangAt("= 3001", "pg_sleep(3)")
	p.ok("consume", "outbox", "--until-empty")
	equal(t, "order", splitLines(p.ok("consume", "odd", "--limit=2", "--exec=cat").stdout.String()), []string{`{"n":3002}`, `{"n":8000}`})
}
