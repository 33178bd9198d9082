package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"msgctl/internal/testenv"
)

// projectWithOwnServer is for tests that stop the server.
func projectWithOwnServer(t *testing.T) *project {
	t.Helper()
	pg, err := testenv.StartPostgres(testenv.PostgreSQL, "fsync=off")
	must(t, err)
	t.Cleanup(pg.Close)
	return projectOn(t, pg).setUp("")
}

// behindProxy puts a proxy between msgctl and a port.
func (p *project) behindProxy(port int) *testenv.Proxy {
	p.t.Helper()
	proxy, err := testenv.StartProxy(port)
	must(p.t, err)
	p.t.Cleanup(proxy.Close)
	p.setenv("DATABASE_URL", testenv.URL(proxy.Port, p.database))
	return proxy
}

func directAndPooled(t *testing.T, test func(t *testing.T, pooled bool)) {
	t.Parallel()
	for name, pooled := range map[string]bool{"direct": false, "pooled": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, pooled)
		})
	}
}

// port returns where msgctl's queries go, and gives LISTEN a way round a pooler.
func (p *project) port(pooled bool) int {
	if !pooled {
		return p.pg.Port
	}
	p.setenv("MSGCTL_LISTEN_URL", p.pg.URL(p.database))
	return p.behindPgBouncer().Port
}

// The server is down, then read-only, each for far longer than the heartbeat limit.
func TestOutageCostsNoRetryAndReleasesNoLivingWorkersClaim(t *testing.T) {
	directAndPooled(t, func(t *testing.T, pooled bool) {
		p := projectWithOwnServer(t)
		p.port(pooled)
		p.seed("async", 1, 2)
		consume := func(gate string) *process {
			return p.start("consume", "async", "--heartbeat-timeout=4s", "--exec", "echo $(cat) $MESSAGE_ATTEMPT >> started; until [ -e "+gate+" ]; do sleep 0.1; done")
		}
		holds, finishes := consume("late"), consume("early")
		p.waitLines("started", 2)
		idle, stopped := consume("early"), consume("early")
		p.waitWorkers(4)

		start := time.Now()
		p.pg.Stop()
		p.write("early", "")
		time.Sleep(time.Second)
		stopped.stop()
		time.Sleep(time.Until(start.Add(scaled(9*time.Second, 20*time.Second))))
		must(t, p.pg.Start("default_transaction_read_only=on"))
		idle.waitLog("read-only")
		time.Sleep(6 * time.Second)
		p.pg.Stop()
		must(t, p.pg.Start())
		p.db.Reset()
		outage := time.Since(start)

		p.waitCount("true", 1)
		eventually(t, "a worker has been steady for long enough to release claims", func() bool {
			return p.number("SELECT count(*) FROM msgctl.workers WHERE seen_at - steady_since > timeout + '1s' AND steady_since > pg_postmaster_start_time()") == 3
		})
		p.write("late", "")
		p.seed("async", 3, 3)
		p.waitCount("true", 0)
		equal(t, "starts", len(p.lines("started")), 3)
		for _, line := range p.lines("started") {
			contains(t, line, "} 1")
		}
		for _, w := range []*process{holds, finishes, idle} {
			log := w.stop().stderr.String()
			if lines := len(splitLines(log)); lines > int(outage.Seconds())+20 || strings.Contains(log, "dead worker") {
				t.Errorf("%d lines in an outage of %v:\n%s", lines, outage, log)
			}
		}
	})
}

func TestReadOnlySpellReleasesNoLivingWorkersClaim(t *testing.T) {
	t.Parallel()
	p := projectWithOwnServer(t)
	p.seed("async", 1, 1)
	holds := p.start("consume", "async", quickDeath, "--exec", gated)
	p.waitLines("started", 1)
	idle := p.start("consume", "async", quickDeath, "--exec", gated)
	p.waitWorkers(2)

	must(t, p.pg.SetReadOnly(true))
	eventually(t, "both are silent for twice the limit", func() bool {
		return p.number("SELECT count(*) FROM msgctl.workers WHERE now() - seen_at > 2 * timeout") == 2
	})
	must(t, p.pg.SetReadOnly(false))
	eventually(t, "both have been steady again", func() bool {
		return p.number("SELECT count(*) FROM msgctl.workers WHERE steady_since > started_at AND seen_at - steady_since > timeout + '1s'") == 2
	})
	p.write("go", "")
	p.waitCount("true", 0)
	equal(t, "starts", len(p.lines("started")), 1)
	contains(t, holds.stop().all(), "handled=1")
	idle.stop()
}

func TestWorkerComesThroughCutAndSilentConnections(t *testing.T) {
	directAndPooled(t, func(t *testing.T, pooled bool) {
		p := newProject(t, "")
		proxy := p.behindProxy(p.port(pooled))
		p.seed("async", 1, 1)
		w := p.start("consume", "async", "--exec", "echo $MESSAGE_ATTEMPT >> started; until [ -e go ]; do sleep 0.02; done; rm go")
		p.waitLines("started", 1)
		proxy.Cut()
		p.write("go", "")
		p.waitCount("true", 0)

		p.seed("async", 2, 2)
		p.waitLines("started", 2)
		proxy.SetSilent(true)
		p.write("go", "")
		w.waitLog("no answer in time")
		proxy.SetSilent(false)
		p.waitCount("true", 0)
		equal(t, "attempts", p.lines("started"), []string{"1", "1"})

		proxy.SetSilent(true)
		w.stop()
	})
}

func TestCommitOfUnknownOutcomeNeitherLosesNorDoubles(t *testing.T) {
	directAndPooled(t, func(t *testing.T, pooled bool) {
		const total = 300
		p := newProject(t, fastRetries+"  outbox: {dsn: 'doctrine://default?queue_name=outbox', relay_to: async}\n")
		proxy := p.behindProxy(p.port(pooled))
		p.seed("outbox", 1, total)
		w := p.start("consume", "outbox", "async", "--until-empty", "--fetch-size=10", "--keepalive=0.02", "--worker", p.phpWorker(
			`note('seen', "$n {$m['attempt']}"); usleep(3000); if ($n % 10 === 0) $reply['result'] = 'retry';`))
		w.waitLog("consuming")
		proxy.BreakCommits(7)
		w.wait(0)

		if n := proxy.Doubted.Load(); n < 10 {
			t.Fatalf("only %d commits were broken", n)
		}
		times := map[string]int{}
		for _, line := range p.lines("seen") {
			times[line]++
			equal(t, "runs of message and attempt "+line, times[line], 1)
		}
		equal(t, "runs", len(times), total+2*total/10)
		equal(t, "rows", p.queues(), fmt.Sprint("failed=", total/10))
		equal(t, "distinct failures", p.number("SELECT count(DISTINCT body) FROM messenger_messages"), total/10)
	})
}

// The poll is an hour away, so only a new LISTEN, and the poll that follows it, can deliver.
func TestListenIsRepeatedAfterAReconnect(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	w := p.start("consume", "async", "--sleep=3600", "--exec=true")
	for n := range 2 {
		p.waitListening()
		p.exec("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%'")
		p.seed("async", n, n) // in the gap
		p.waitCount("true", 0)
		p.seed("async", n, n)
		p.waitCount("true", 0)
	}
	w.stop()
}

func TestSerializationFailuresAndDeadlocksAreRetried(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.seed("async", 1, 6)
	p.exec(`CREATE SEQUENCE turns;
		CREATE FUNCTION clash() RETURNS trigger LANGUAGE plpgsql AS $$ DECLARE turn bigint := nextval('turns'); BEGIN
			IF turn % 3 = 0 THEN RAISE USING ERRCODE = CASE WHEN turn % 2 = 0 THEN '40001' ELSE '40P01' END; END IF; RETURN NULL; END $$;
		CREATE TRIGGER clash AFTER UPDATE OR DELETE ON messenger_messages FOR EACH ROW EXECUTE FUNCTION clash()`)
	got := p.ok("consume", "async", "--until-empty", "--fetch-size=1", "--exec", "cat")
	contains(t, got.stderr.String(), "SQLSTATE 40P01")
	equal(t, "handled", len(got.records()), 6)
	equal(t, "rows", p.queues(), "")
}
