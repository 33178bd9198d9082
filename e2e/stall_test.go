package e2e

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"msgctl/internal/testenv"
)

func TestStopEndsAWorkerWhoseFastHandlersHaveTurnedSlow(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.bulk = true
	for range scaled(3, 12) {
		p.exec("TRUNCATE messenger_messages")
		p.write("started", "")
		w := p.start("consume", "async", "--concurrency=32", "--worker", p.phpWorker(`if ($n > 5000) { note('started', $n); sleep(1); }`))
		p.seed("async", 1, 5000)
		p.waitCount("true", 0)
		for range 30 { // with the machine to themselves, these are the fastest, and the next claim is the largest
			p.seed("async", 0, 0)
			p.waitCount("true", 0)
		}
		p.seed("async", 5001, 11000)
		p.waitLines("started", 32)
		w.stop()
		equal(t, "claimed", p.count("delivered_at IS NOT NULL"), 0)
		equal(t, "left", p.count("true"), 6000-len(p.lines("started")))
	}
}

func TestFollowUpIsStoredOnceWhileAnothersTargetIsDown(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"doctrine", "beanstalkd"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			far, redis := emptyProject(t), ownBroker(t, "redis")
			s := &subject{project: newProject(t, fmt.Sprintf(`
connections: {other: '%s'}
transports: {async: '%s', far: 'doctrine://other', stream: '%s'}`, server.URL(far.database), freshDSN(t, kind), redis.DSN("stream")))}
			s.send(1, 1)
			redis.Stop()
			w := s.start("consume", "async", "--worker", s.phpWorker(
				`note('seen', $n); $reply['dispatch'] = array_slice([['type' => 'a', 'transport' => 'far'], ['type' => 'b', 'transport' => 'stream']], 0, $n === 1 ? 2 : 1);`))
			w.waitLogTimes("waiting for the target of a follow-up", 3)
			s.send(2, 61) // which need no Redis
			far.waitCount("true", 61)
			must(t, redis.Start())
			s.waitReady(0)
			w.stop()
			equal(t, "copies in the other database", far.count("true"), 61)
			equal(t, "copies in Redis", s.ok("stats", "stream", "--format=json").transports()["stream"]["ready"], any(1.0))
			equal(t, "runs", len(s.lines("seen")), 61)
		})
	}
}

func TestStopWhileAFollowUpWaitsCostsNoAttempt(t *testing.T) {
	t.Parallel()
	redis := ownBroker(t, "redis")
	p := newProject(t, fastRetries+"  stream: '"+redis.DSN("stream")+"'\n")
	redis.Stop()
	p.seed("async", 1, 1)
	worker := p.phpWorker(`note('attempts', $m['attempt']); if ($n === 1) $reply['dispatch'] = [['type' => 'b', 'transport' => 'stream']];`)
	for run := range 3 { // by the last, it is kept apart as a message that may have killed two workers
		w := p.start("consume", "async", quickDeath, "--worker", worker)
		w.waitLog("waiting for the target of a follow-up")
		p.seed("async", 2, 2)
		p.waitLines("attempts", 2*run+2)
		contains(t, w.stop().all(), "will be delivered again", "retried=0")
	}
	equal(t, "attempts", p.distinctAttempts(), "1")
}

func TestWorkerStartsWhileOneOfItsTablesIsLocked(t *testing.T) {
	t.Parallel()
	p := newProject(t, "transports: {high: 'doctrine://default?queue_name=high', other: 'doctrine://default?table_name=other'}")
	p.seed("high", 1, 1)
	p.begin("LOCK other")
	p.ok("consume", "high", "other", "--limit=1", "--exec=true")
}

func TestLockedTableHoldsUpNoOtherTransport(t *testing.T) {
	t.Parallel()
	for _, order := range [][]string{{"high", "other"}, {"other", "high"}} {
		t.Run(order[0]+" first", func(t *testing.T) {
			t.Parallel()
			p := newProject(t, "transports: {high: 'doctrine://default?queue_name=high&redeliver_timeout=3', other: 'doctrine://default?table_name=other'}")
			p.seed("high", 0, 0)
			w := p.start(slices.Concat([]string{"consume", "--concurrency=2", "--sleep=0.1", "--worker", p.phpWorker(`note('seen', $n); if ($n === 0) await('go');`)}, order)...)
			p.waitLines("seen", 1)
			unlock := p.begin("LOCK other")
			waiting := func() []string {
				return column[string](p, "SELECT xact_start::text FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'")
			}
			eventually(t, "a look at the table waits", func() bool { return len(waiting()) == 1 })
			stalled := waiting()
			p.seed("high", 1, 5)
			p.waitLines("seen", 6)
			equal(t, "the query that is still waiting", waiting(), stalled)

			w.waitLog("waiting for the transport")
			equal(t, "a claim that is kept up", p.count("delivered_at > "+utcNow+" - interval '3 s'"), 1)
			unlock()
			p.exec(`INSERT INTO other (body, headers, queue_name, created_at, available_at) VALUES ('{"n":6}', '{"type":"A"}', 'default', '2020-01-01', '2020-01-01')`)
			p.waitLines("seen", 7)
			p.write("go", "")
			w.stop()
		})
	}
}

func TestFailedMessagesClaimIsRefreshedBesideASQLHandler(t *testing.T) {
	t.Parallel()
	p := newProject(t, `
failure_transport: failed
transports:
  sums: {dsn: 'doctrine://default?queue_name=sums', handler: {sql: SELECT 1}}
  async: {dsn: 'doctrine://default?queue_name=async', handler: {exec: '[ -e mended ] || exit 65; `+gated+`'}}
  failed: doctrine://default?queue_name=failed&redeliver_timeout=3`)
	p.seed("async", 1, 1)
	p.ok("consume", "async", "--until-empty")
	p.write("mended", "")
	first, second := p.start("consume", "failed", "--sleep=0.1"), p.start("consume", "failed", "--sleep=0.1")
	p.waitLines("started", 1)
	since := column[time.Time](p, "SELECT delivered_at FROM messenger_messages")[0]
	eventually(t, "it is claimed for twice its lease", func() bool {
		return p.number("SELECT count(*) FROM messenger_messages WHERE delivered_at > $1::timestamp + '6 s'", since) == 1
	})
	equal(t, "runs", len(p.lines("started")), 1)
	p.write("go", "")
	p.waitCount("true", 0)
	first.stop()
	second.stop()
}

func TestShortRunsRecoverAKilledRunsMessage(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"doctrine", "redis"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			s := newSubject(t, kind, freshDSN(t, kind), "")
			s.send(1, 1)
			killed := s.start("consume", "async", "--heartbeat-timeout=6s", "--exec", gated)
			s.waitLines("started", 1)
			killed.signal(syscall.SIGKILL).wait(-1)
			eventually(t, "a later run has handled it", func() bool {
				s.ok("consume", "async", "--heartbeat-timeout=6s", "--time-limit=1", "--exec", "cat >> again")
				return len(s.lines("again")) == 1
			})
			s.waitReady(0)
		})
	}
}

const rewriteSQL = "ALTER TABLE messenger_messages ADD COLUMN extra float8 DEFAULT random()"

func TestClaimsOutlastARewriteOfTheTable(t *testing.T) {
	t.Parallel()
	for _, pg := range []*testenv.Postgres{server, oldServer} {
		p := projectOn(t, pg).setUp("")
		p.seed("async", 1, 30)
		w := p.start("consume", "async", "--until-empty", "--fetch-size=20", "--exec", gated)
		p.waitLines("started", 1)
		p.exec("UPDATE messenger_messages SET delivered_at = delivered_at + '1 s' WHERE id = 7") // as another worker's claim does
		p.exec(rewriteSQL)
		p.write("go", "")
		contains(t, w.wait(0).all(), "handled=29")
		equal(t, "left", column[int](p, "SELECT id FROM messenger_messages"), []int{7})
	}
}

func TestDeadWorkersMessagesAreRecoveredAfterARewriteOfTheTable(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.seed("async", 1, 1)
	dead := p.start("consume", "async", quickDeath, "--concurrency=2", "--exec", gated)
	p.waitLines("started", 1)
	p.waitCount("delivered_at < "+utcNow, 1)
	p.seed("async", 2, 2) // which is claimed in a later second
	p.waitLines("started", 2)
	dead.signal(syscall.SIGKILL).wait(-1)
	p.exec(rewriteSQL)
	w := p.start("consume", "async", quickDeath, "--exec=true")
	p.waitCount("true", 0)
	w.stop()
}

// The database's now() is replaced by one that the test sets.
func TestClaimHoldsAcrossAChangeOfTheClocks(t *testing.T) {
	t.Parallel()
	for season, change := range map[string]string{"spring": "2027-03-28 01:00Z", "autumn": "2027-10-31 01:00Z"} {
		t.Run(season, func(t *testing.T) {
			t.Parallel()
			p := newProject(t, "{timezone: Europe/Berlin, transports: {async: 'doctrine://default?queue_name=async&redeliver_timeout=600'}}")
			p.exec(`CREATE TABLE clock (at timestamptz); CREATE FUNCTION public.now() RETURNS timestamptz STABLE LANGUAGE sql AS 'TABLE clock';
				ALTER DATABASE ` + p.database + ` SET search_path = public, pg_catalog`)
			setClock := func(offset string) {
				p.exec("WITH gone AS (DELETE FROM clock) INSERT INTO clock VALUES ($1::text::timestamptz + $2::text::interval)", change, offset)
			}
			run := func() int { return len(p.ok("consume", "async", "--until-empty", "--exec=cat").records()) }
			p.seed("async", 1, 1)
			setClock(map[string]string{"spring": "-10 s", "autumn": "10 s"}[season])
			p.exec("UPDATE messenger_messages SET available_at = '2020-01-01', delivered_at = (TABLE clock) AT TIME ZONE 'Europe/Berlin'")
			setClock("20 s")
			equal(t, "expired", p.ok("stats", "--format=json").transports()["async"]["expired"], any(0.0))
			equal(t, "taken over", run(), 0)
			setClock("11 min")
			equal(t, "taken over after its time", run(), 1)
		})
	}
}
