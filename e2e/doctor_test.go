package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"msgctl/internal/testenv"
)

func (p *project) findings(status int, flags ...string) string {
	p.t.Helper()
	var found []string
	for _, r := range p.start(append([]string{"doctor", "--format=json"}, flags...)...).wait(status).records() {
		if r["status"] != "ok" {
			found = append(found, fmt.Sprint(r["check"], ":", r["status"], r["findings"]))
		}
	}
	return strings.Join(found, "\n")
}

func TestEachCheckFiresAloneAndIsOtherwiseQuiet(t *testing.T) {
	t.Parallel()
	settings := func(old, replacement string) func(*project) {
		return func(p *project) { p.edit("msgctl.yaml", old, replacement); p.ok("setup-transports") }
	}
	sql := func(statement string) func(*project) { return func(p *project) { p.exec(statement) } }
	const dropIndex = "DROP INDEX idx_75ea56e0fb7336f0e3bd61ce16ba31dbbf396750;"
	for name, spoil := range map[string]func(*project){
		"settings":          settings("weight: 10}", "weight: 10, max_wait: soon}"),
		"schema":            sql("DROP TRIGGER notify_trigger ON messenger_messages"),
		"schema column":     sql("ALTER TABLE messenger_inbox ALTER handled_at TYPE date"),
		"failure-transport": settings("failure_transport: failed", ""),
		"settings shared": func(p *project) {
			settings("queue_name=medium", "queue_name=low")(p)
			p.edit("msgctl.yaml", "weight: 10}", "weight: 10, handler: {exec: cat}}")
		},
		"pools": func(p *project) {
			p.edit("msgctl.yaml", "transports:", "pools: {main: {transports: [hihg]}}\ntransports:")
		},
		"inbox-retention": settings("inbox: true", "inbox: {retention: 600}"),
		"outbox-connection": func(p *project) {
			settings("transports:", "connections: {other: '%env(DATABASE_URL)%'}\ntransports:")(p)
			settings("default?queue_name=events", "other?queue_name=events")(p)
		},
		"index": sql(dropIndex),
		"index by queue": func(p *project) {
			p.exec(dropIndex + "CREATE INDEX ON messenger_messages (available_at)")
			p.findings(0)
			p.seed("low", 1, 10_000)
		},
		"clock":            sql("UPDATE messenger_messages SET created_at = created_at + '2 hours'"),
		"encoding":         func(p *project) { p.symfony("send", "low") },
		"listen":           func(p *project) { p.behindPgBouncer() },
		"undrained":        func(p *project) { p.age("high", "1 hour") },
		"undrained outbox": func(p *project) { p.seed("events", 1, 1); p.age("events", "1 hour") },
		"undrained behind a dead claim": func(p *project) {
			p.seed("high", 2, 2)
			p.age("high", "1 hour")
			p.exec("UPDATE messenger_messages SET delivered_at = available_at + '30 minutes' WHERE id = 1")
		},
		"undrained expired": sql("UPDATE messenger_messages SET delivered_at = available_at - interval '2 hours' WHERE id = 1"),
		"clock of an older row": func(p *project) {
			p.exec("UPDATE messenger_messages SET created_at = created_at + '2 hours'")
			p.seed("low", 1, 200)
		},
		"unnamed-queue": func(p *project) { p.seed("default", 1, 1) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newProject(t, "serializer: {default_serializer: messenger.transport.symfony_serializer}"+monitored)
			p.seed("high", 1, 1)
			p.seed("failed", 1, 1)
			equal(t, "output when all is well", p.ok("doctor", "-q").all(), "")
			spoil(p)
			before := p.snapshot()
			found := p.findings(2)
			equal(t, "checks in "+found, strings.Count(found, "\n"), 0)
			contains(t, found, strings.Fields(name)[0]+":problem", "remedy:")
			equal(t, "rows", p.snapshot(), before)
		})
	}
}

func TestDoctorNeverCallsOKWhatItCouldNotReach(t *testing.T) {
	t.Parallel()
	p := newProject(t, monitored)
	p.behindProxy(server.Port).SetRefusing(true)
	contains(t, p.findings(1), "schema:unknown", "index:unknown", "dead-rows:unknown")
}

func TestDoctorSaysWhatALockOrARoleHidesFromIt(t *testing.T) {
	t.Parallel()
	p := newProject(t, monitored)
	unlock := p.begin("LOCK messenger_messages")
	contains(t, p.findings(1, "--timeout=1"), "clock:unknown")
	contains(t, p.start("stats", "high").wait(1).all(), "waiting for a lock")
	unlock()

	p.exec("CREATE ROLE " + p.database + " LOGIN PASSWORD '" + testenv.Password + "' IN ROLE pg_read_all_data")
	p.setenv("DATABASE_URL", strings.Replace(server.URL(p.database), testenv.User, p.database, 1))
	p.findings(0)
	p.begin("SELECT txid_current()")
	contains(t, p.start("doctor").wait(1).all(), "unknown  old-transaction", "pg_read_all_stats")
}

func TestDoctorNamesTheSnapshotThatKeepsDeadRows(t *testing.T) {
	t.Parallel()
	total := scaled(30_000, 100_000)
	p := newProject(t, monitored)
	p.bulk = true
	end := p.begin("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SET application_name = 'report'; SELECT FROM messenger_messages")
	p.seed("low", 1, total)
	w := p.start("consume", "low", "--worker", p.phpWorker("if ($n === 0) { note('started', $n); await('go'); }"))
	p.waitCount("true", 0)
	p.seed("low", 0, 0)
	p.waitLines("started", 1)
	equal(t, "our transactions that stay open", p.number(`SELECT count(*) FROM pg_stat_activity, pg_sleep(1)
		WHERE datname = current_database() AND application_name = 'msgctl' AND clock_timestamp() - xact_start > '1s' AND state = 'idle in transaction' AND clock_timestamp() - state_change > '2s'`), 0)
	p.write("go", "")
	w.stop()
	eventually(t, "the transaction is old", func() bool { return strings.Contains(p.findings(2, "--max-age=1"), "old-transaction:problem") })
	contains(t, p.findings(2, "--max-age=1"), "dead-rows:problem", "report, idle in transaction")
	end()
	eventually(t, "vacuum has cleared them", func() bool {
		p.exec("VACUUM messenger_messages")
		return p.number("SELECT pg_stat_get_dead_tuples('messenger_messages'::regclass)") == 0
	})
	p.findings(0, "--max-age=1")
}

func TestTuneBlocksNobodyAndMendsABuildThatWasCutShort(t *testing.T) {
	t.Parallel()
	p := newProject(t, "symfony_version: 6.4")
	p.exec("ALTER TABLE messenger_messages SET (autovacuum_vacuum_threshold = 77)")
	contains(t, p.start("setup-transports", "--tune", "--check").wait(2).all(), "CREATE INDEX CONCURRENTLY")
	end := p.begin("DELETE FROM messenger_messages")
	tuning := p.start("setup-transports", "--tune")
	const building = "FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'CREATE INDEX%' AND wait_event_type = 'Lock'"
	eventually(t, "the build waits", func() bool { return p.number("SELECT count(*) "+building) == 1 })
	p.seed("async", 1, 1)
	p.ok("consume", "async", "--until-empty", "--exec=true")
	tuning.signal(syscall.SIGKILL).wait(-1)
	p.exec("SELECT pg_terminate_backend(pid, 5000) " + building)
	end()

	contains(t, p.ok("setup-transports", "--tune").all(), "may drop the claim index")
	p.ok("setup-transports", "--tune", "--check")
	contains(t, strings.Join(p.dump(), "\n"), "autovacuum_vacuum_threshold='77'", "autovacuum_vacuum_cost_delay='0'",
		"idx_75ea56e0fb7336f0e3bd61ce16ba31dbbf396750 ON public.messenger_messages USING btree (queue_name, available_at, delivered_at, id)")
	p.launch(p.ok("setup-transports", "--tune", "--dry-run").stdout.String(), server.Program("psql"), "-v", "ON_ERROR_STOP=1", server.URL(emptyProject(t).database)).wait(0)
}
