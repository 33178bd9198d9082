package e2e

import (
	"strings"
	"testing"

	"msgctl/internal/testenv"
)

func (p *project) behindPgBouncer() *testenv.PgBouncer {
	p.t.Helper()
	pooler, err := p.pg.StartPgBouncer()
	must(p.t, err)
	p.t.Cleanup(pooler.Close)
	p.setenv("DATABASE_URL", testenv.URL(pooler.Port, p.database)+"?serverVersion=15&charset=utf8")
	return pooler
}

func TestEveryCommandWorksBehindPgBouncer(t *testing.T) {
	t.Parallel()
	p := emptyProject(t)
	p.bulk = true
	pooled := testenv.URL(p.behindPgBouncer().Port, p.database)
	p.setUpInParallel(3)
	p.ok("setup-transports", "--check")
	p.seed("async", 1, 3)
	p.useEveryCommand()

	// LISTEN hears nothing there, and polling delivers all the same.
	worker := p.phpWorker(`note('seen', $n);`)
	workers := []*process{p.start("consume", "async", "--sleep=0.1", "--worker", worker), p.start("consume", "async", "--sleep=0.1", "--worker", worker)}
	p.waitCount("true", 0)
	p.seed("async", 1, 3000)
	p.waitCount("true", 0)
	for _, w := range workers {
		equal(t, "has warnings", strings.Contains(w.stop().all(), "WARN"), false)
	}
	equal(t, "handled", len(p.lines("seen")), 3001)

	// Round robin takes these to every server connection.
	const leftovers = "SELECT (SELECT count(*) FROM pg_prepared_statements) + (SELECT count(*) FROM pg_settings WHERE source = 'session' AND name NOT IN ('application_name', 'client_encoding'));\n"
	equal(t, "session state", p.launch(strings.Repeat(leftovers, 10), server.Program("psql"), "-At", pooled).wait(0).stdout.String(), strings.Repeat("0\n", 10))

	p.setenv("DATABASE_URL", strings.Replace(pooled, testenv.Password, "wrong", 1))
	contains(t, p.start("stats").wait(1).all(), "refused the login")
}

func TestListenURLWakesAWorkerBehindPgBouncer(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.behindPgBouncer()
	w := p.start("consume", "async", "--sleep=3600", "--listen-url", server.URL(p.database), "--exec=true")
	p.waitListening()
	for n := range 3 {
		p.seed("async", n, n)
		p.waitCount("true", 0)
	}
	w.stop()
}

func TestUseNotifyFalseSendsNoListen(t *testing.T) {
	t.Parallel()
	p := newProject(t, "transports: {async: {dsn: 'doctrine://default?queue_name=async', options: {use_notify: false}}}")
	equal(t, "triggers", p.number("SELECT count(*) FROM pg_trigger"), 0)
	w := p.start("consume", "--sleep=0.1", "--exec=true")
	for n := range 3 {
		p.seed("async", n, n)
		p.waitCount("true", 0)
	}
	equal(t, "listeners", p.number("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%'"), 0)
	w.stop()
}
