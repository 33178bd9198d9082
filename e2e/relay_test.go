package e2e

import (
	"fmt"
	"syscall"
	"testing"
)

// newRelay has the targets "near", in the outbox's database, and "far", in the other one that it returns.
func newRelay(t *testing.T) (p, far *project) {
	t.Helper()
	far = emptyProject(t)
	return newProject(t, fmt.Sprintf(`
connections: {other: '%s'}
failure_transport: failed
transports:
  outbox:
    dsn: doctrine://default?queue_name=outbox
    retry_strategy: {max_retries: 1, delay: 0}
  near: {dsn: 'doctrine://default?queue_name=near', outbox: outbox}
  far: {dsn: 'doctrine://other?queue_name=far', outbox: outbox}
  events: {dsn: 'doctrine://default?queue_name=events', relay_to: near}
  exports: {dsn: 'doctrine://default?queue_name=exports', relay_to: {transport: far}}
  failed: doctrine://default?queue_name=failed`, server.URL(far.database))), far
}

func TestSymfonyHandlesWhatWeRelay(t *testing.T) {
	eachSerializer(t, func(t *testing.T, serializer string) {
		p, far := newRelay(t)
		p.symfony("send", "outbox", serializer, "--class=rich", "--outbox=near", "--id=near-{n}", "--delay=60000")
		p.symfony("send", "outbox", serializer, "--class=rich", "--outbox=far", "--id=far-{n}")
		p.symfony("send", "events", serializer, "--class=rich", "--id=event-{n}")
		p.makeDue()
		// The handler is there to show that it is not used.
		equal(t, "handled", p.ok("consume", "outbox", "events", "--until-empty", "--exec", "cat").stdout.String(), "")
		equal(t, "rows", p.queues(), "near=2")

		var ids []any
		for _, seen := range append(p.drainInSymfony("near", serializer), far.drainInSymfony("far", serializer)...) {
			ids = append(ids, seen["message_id"])
			equal(t, "outbox stamp", seen["outbox_target"], nil)
			equal(t, "a served delay", seen["delay_ms"], nil)
			equal(t, "shared object", seen["properties"].(object)["shipping"].(object)["city"], any("Lyon"))
		}
		equal(t, "ids", ids, []any{"near-1", "event-1", "far-1"})
	})
}

func TestRelayFailsWhatItCannotRoute(t *testing.T) {
	t.Parallel()
	p, _ := newRelay(t)
	p.symfony("send", "outbox", "--outbox=nowhere")
	p.symfony("send", "outbox", "--outbox=events") // configured, but not with this outbox
	p.symfony("send", "outbox")
	p.ok("consume", "outbox", "--until-empty")
	failures := p.failures()
	equal(t, "rows", p.queues(), "failed=3")
	for i, want := range []string{`meant for "nowhere"`, `meant for "events"`, "no OutboxStamp"} {
		contains(t, failures[i]["error"].(string), want)
	}
}

func TestRefusedForwardUsesTheOutboxsRetries(t *testing.T) {
	t.Parallel()
	for _, target := range []string{"near", "far"} {
		t.Run(target, func(t *testing.T) {
			t.Parallel()
			p, far := newRelay(t)
			holder := map[string]*project{"near": p, "far": far}[target]
			holder.exec("ALTER TABLE messenger_messages ADD CONSTRAINT picky CHECK (queue_name <> '" + target + "' OR body NOT LIKE '%m-77-%')")
			p.symfony("send", "outbox", "--outbox="+target, "--count=200", "--batch=200", "--id=m-{n}-")
			contains(t, p.ok("consume", "outbox", "--until-empty").all(), "forwarded=199 retried=1 failed=1")
			equal(t, "forwarded", holder.count("queue_name = '"+target+"'"), 199)
			contains(t, p.failures()[0]["error"].(string), "picky")

			holder.exec("ALTER TABLE messenger_messages DROP CONSTRAINT picky")
			if target == "near" {
				p.ok("failed:retry", "--all", "--force")
				p.ok("consume", "outbox", "--until-empty")
			} else {
				p.ok("failed:retry", "--all", "--force", "--handle")
			}
			equal(t, "forwarded", holder.count("queue_name = '"+target+"' AND body NOT LIKE '%OutboxStamp%'"), 200)
			equal(t, "left behind", p.count("queue_name IN ('outbox', 'failed')"), 0)
		})
	}
}

func TestUnreachableTargetHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	p, far := newRelay(t)
	w := p.start("consume", "exports", "outbox")
	p.waitListening()
	must(t, server.Exec("postgres", "ALTER DATABASE "+far.database+" ALLOW_CONNECTIONS false"))
	p.exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1", far.database)

	p.seed("exports", 1, 50)
	p.symfony("send", "outbox", "--outbox=far", "--count=50")
	p.symfony("send", "outbox", "--outbox=near", "--count=50")
	p.waitCount("queue_name = 'near'", 50)
	w.waitLog("waiting for the target")
	equal(t, "rows", p.queues(), "exports=50 near=50 outbox=50")
	equal(t, "rows that spent a retry", p.count("body || headers LIKE '%Redelivery%'"), 0)

	must(t, server.Exec("postgres", "ALTER DATABASE "+far.database+" ALLOW_CONNECTIONS true"))
	p.waitCount("true", 50)
	w.stop()
	equal(t, "forwarded", far.queues(), "far=100")
}

func TestKilledRelayLosesNothingAndDoublesNothingInOneDatabase(t *testing.T) {
	t.Parallel()
	total := scaled(5_000, 20_000)
	p, far := newRelay(t)
	p.bulk = true
	p.seed("events", 1, total)
	p.seed("exports", 1, total)
	for _, source := range []string{"events", "exports"} {
		left := func() int { return p.count("queue_name = '" + source + "'") }
		for range 4 {
			before := left()
			w := p.start("consume", source)
			eventually(t, "the relay is under way", func() bool { return before == 0 || left() < before })
			w.signal(syscall.SIGKILL).wait(-1)
			p.exec("UPDATE messenger_messages SET delivered_at = NULL WHERE delivered_at IS NOT NULL")
		}
		p.ok("consume", source, "--until-empty")
	}
	equal(t, "rows", p.queues(), fmt.Sprint("near=", total))
	equal(t, "messages in the same database", p.number("SELECT count(DISTINCT body) FROM messenger_messages"), total)
	equal(t, "messages in the other one", far.number("SELECT count(DISTINCT body) FROM messenger_messages"), total)
	equal(t, "ids there, which a duplicate keeps", far.number("SELECT count(DISTINCT headers::json->>'message_id') FROM messenger_messages"), total)
}

// The locked target would hold a write for 5 s, longer than the slow handler's claim lasts.
func TestStalledTargetHoldsUpNeitherOtherTargetsNorRefreshes(t *testing.T) {
	t.Parallel()
	p := newProject(t, `
transports:
  slow: doctrine://default?queue_name=slow&redeliver_timeout=2
  to_locked: {dsn: 'doctrine://default?queue_name=to_locked', relay_to: locked}
  to_free: {dsn: 'doctrine://default?queue_name=to_free', relay_to: free}
  locked: doctrine://default?table_name=locked
  free: doctrine://default?queue_name=free`)
	p.seed("slow", 1, 1)
	w := p.start("consume", "slow", "to_locked", "to_free", "--concurrency=2", "--exec", gated)
	p.waitLines("started", 1)
	rival := p.start("consume", "slow", "--sleep=0.05", "--exec", "cat >> stolen")
	unlock := p.begin("LOCK locked")
	p.seed("to_locked", 1, 1)
	waiting := func() []string {
		return column[string](p, "SELECT xact_start::text FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'")
	}
	eventually(t, "the forward waits", func() bool { return len(waiting()) == 1 })
	stalled := waiting()

	p.seed("to_free", 1, 1)
	p.waitCount("queue_name = 'free'", 1)
	equal(t, "the write that is still waiting", waiting(), stalled)
	w.waitLog("waiting for the target")
	unlock()
	p.write("go", "")
	p.waitCount("true", 1)
	w.stop()
	rival.stop()
	equal(t, "handled twice", len(p.lines("stolen")), 0)
	equal(t, "forwarded in the end", p.number("SELECT count(*) FROM locked"), 1)
}

func TestBacklogOfADownTargetIsLeftUntouched(t *testing.T) {
	eachSerializer(t, func(t *testing.T, serializer string) {
		p, far := newRelay(t)
		must(t, server.Exec("postgres", "ALTER DATABASE "+far.database+" ALLOW_CONNECTIONS false"))
		p.symfony("send", "outbox", serializer, "--outbox=far", "--count=300", "--batch=300")
		const versionsSQL = "SELECT xmin::text FROM messenger_messages WHERE id <= 300 ORDER BY id"
		before := column[string](p, versionsSQL)
		p.symfony("send", "outbox", serializer, "--outbox=near", "--count=5")
		w := p.start("consume", "outbox", "--until-empty")
		p.waitCount("queue_name = 'near'", 5)
		equal(t, "row versions", column[string](p, versionsSQL), before)

		must(t, server.Exec("postgres", "ALTER DATABASE "+far.database+" ALLOW_CONNECTIONS true"))
		w.wait(0)
		equal(t, "forwarded", far.queues(), "far=300")
	})
}
