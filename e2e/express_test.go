package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestBacklogIsRelayedWithoutClaimsAndOddRowsGetTheirDue(t *testing.T) {
	t.Parallel()
	s := newSubject(t, "doctrine", freshDSN(t, "doctrine"), "")
	s.exec("ALTER TABLE subject ADD CHECK (body <> '{\"n\":2500}')")
	s.exec(`CREATE TABLE claimed (id bigint); CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO claimed VALUES (NEW.id); RETURN NULL; END $$;
		CREATE TRIGGER note AFTER UPDATE ON messenger_messages FOR EACH ROW EXECUTE FUNCTION note()`)
	s.seed("events", 1, 1500)
	s.insert("events", "not a message", "[]")
	s.insert("events", `{"n":"`+strings.Repeat("x", 3<<20)+`"}`, `{"type":"A"}`)
	s.seed("events", 1501, 6000)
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
	far.exec(`CREATE FUNCTION hang() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END $$;
		CREATE TRIGGER hang AFTER INSERT ON messenger_messages FOR EACH ROW WHEN ((NEW.body::json->>'n')::int > 4000) EXECUTE FUNCTION hang()`)
	unlock := far.begin("SELECT pg_advisory_xact_lock(1)")
	p.seed("outbox", 1, 9000)
	p.exec(`UPDATE messenger_messages SET headers = '{"type":"A","X-Msgctl-Target":"far"}'`)
	w := p.start("consume", "outbox")
	const waiting = "SELECT xact_start::text FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory' ORDER BY 1 LIMIT 1"
	eventually(t, "a forward waits", func() bool { return len(column[string](far, waiting)) == 1 })
	stalled := column[string](far, waiting)

	p.insert("outbox", "{}", `{"type":"A","X-Msgctl-Target":"near"}`)
	p.waitCount("queue_name = 'near'", 1)
	equal(t, "the write that is still waiting", column[string](far, waiting), stalled)
	unlock()
	p.waitCount("true", 1)
	w.stop()
	equal(t, "forwarded", far.queues(), "far=9000")
}

func TestTargetThatHangsAmidABacklogDoublesNothingElsewhere(t *testing.T) {
	t.Parallel()
	healthy, hung := emptyProject(t), emptyProject(t)
	p := newProject(t, fmt.Sprintf(`
connections: {a: '%s', b: '%s'}
transports:
  outbox: doctrine://default?queue_name=outbox
  healthy: {dsn: 'doctrine://a', outbox: outbox}
  hung: {dsn: 'doctrine://b', outbox: outbox}`, server.URL(healthy.database), server.URL(hung.database)))
	hung.exec(`CREATE FUNCTION hang() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(60); RETURN NULL; END $$;
		CREATE TRIGGER hang AFTER INSERT ON messenger_messages FOR EACH ROW WHEN ((NEW.body::json->>'n')::int > 4000) EXECUTE FUNCTION hang()`)
	p.exec(`INSERT INTO messenger_messages (body, headers, queue_name, created_at, available_at)
		SELECT '{"n":' || n || '}', '{"type":"A","X-Msgctl-Target":"' || CASE WHEN n % 100 = 0 THEN 'hung' ELSE 'healthy' END || '"}', 'outbox', '2020-01-01', '2020-01-01'
		FROM generate_series(1, 9000) n`)
	p.start("consume", "outbox")
	p.waitCount("headers LIKE '%healthy%'", 0)
	equal(t, "arrived", healthy.count("true"), 9000-90)
}
