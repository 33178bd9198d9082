// Package e2e tests the built binary against real PostgreSQL and real Symfony.
package e2e

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"reflect"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"msgctl/internal/testenv"
)

// patience bounds every wait. Only a test that fails waits this long.
var patience = scaled(90*time.Second, 5*time.Minute)

var (
	server, oldServer *testenv.Postgres
	tools             *testenv.Tools
)

func TestMain(m *testing.M) {
	// Under nohup, msgctl would inherit an ignored SIGHUP and miss the one that a test sends. A caught signal is not inherited.
	if signal.Ignored(syscall.SIGHUP) {
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	}
	var buildFlags []string
	if os.Getenv("RACE") != "" {
		buildFlags = []string{"-race"}
	}
	tools = started(testenv.BuildTools(buildFlags...))
	defer tools.Close()
	server = started(testenv.StartPostgres(testenv.PostgreSQL, "fsync=off", "full_page_writes=off"))
	defer server.Close()
	oldServer = started(testenv.StartPostgres(testenv.PostgreSQL15, "fsync=off", "full_page_writes=off"))
	defer oldServer.Close()
	defer closeBrokers()
	m.Run()
}

func started[T any](value T, err error) T {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	return value
}

// scaled picks a test's size: the small one keeps make test short, and make soak runs the large one.
func scaled[T any](small, large T) T {
	if os.Getenv("SOAK") != "" {
		return large
	}
	return small
}

// project is a directory and a database of one test's own.
type project struct {
	t        *testing.T
	dir      string
	database string
	pg       *testenv.Postgres
	db       *pgxpool.Pool
	env      []string
	stack    testenv.Stack // its PHP and Symfony
	bulk     bool          // it moves too many messages for the race detector
}

// emptyProject has no tables yet.
func emptyProject(t *testing.T) *project { return projectOn(t, server) }

func projectOn(t *testing.T, pg *testenv.Postgres) *project {
	t.Helper()
	return projectNamed(t, pg, freshName())
}

var databases atomic.Int32

func freshName() string { return fmt.Sprint("db", databases.Add(1)) }

func projectNamed(t *testing.T, pg *testenv.Postgres, name string) *project {
	t.Helper()
	must(t, pg.Exec("postgres", "CREATE DATABASE "+name))
	db, err := pgxpool.New(context.Background(), pg.URL(name))
	must(t, err)
	t.Cleanup(func() {
		db.Close()
		_ = pg.Exec("postgres", "DROP DATABASE "+name+" WITH (FORCE)") // its server may have gone
	})
	return &project{t: t, dir: t.TempDir(), database: name, pg: pg, db: db, stack: testenv.Symfony, env: []string{
		"PATH=" + os.Getenv("PATH"), "GORACE=atexit_sleep_ms=0 halt_on_error=1", "AWS_EC2_METADATA_DISABLED=true",
		scaled(tools.PHPCache, tools.Opcache), // with the first, PHP starts sooner, but no slot can be forked
		"DATABASE_URL=" + pg.URL(name) + "?serverVersion=18&charset=utf8",
	}}
}

// newProject has been set up, with the given msgctl.yaml if that is not empty.
func newProject(t *testing.T, yaml string) *project {
	t.Helper()
	return emptyProject(t).setUp(yaml)
}

func (p *project) setUp(yaml string) *project {
	p.t.Helper()
	if yaml != "" {
		p.write("msgctl.yaml", yaml)
	}
	p.ok("setup-transports")
	return p
}

// fastRetries gives async two retries without delay.
const fastRetries = `
failure_transport: failed
transports:
  async:
    dsn: doctrine://default?queue_name=async
    retry_strategy: {max_retries: 2, delay: 0}
  failed:
    dsn: doctrine://default?queue_name=failed
    retry_strategy: {max_retries: 2, delay: 0}
`

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %.2000v, want %.2000v", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from:\n%.4000s", part, text)
		}
	}
}

func eventually(t *testing.T, what string, happened func() bool) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for asked := time.Now(); !happened(); asked = time.Now() {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain until %s", what)
		}
		// A question that takes long, such as a command, leaves the cores to the other tests for as long again.
		time.Sleep(20*time.Millisecond + min(time.Since(asked), 200*time.Millisecond))
	}
}

func (p *project) setenv(name, value string) { p.env = append(p.env, name+"="+value) }

func (p *project) write(name, content string) {
	p.t.Helper()
	path := filepath.Join(p.dir, name)
	must(p.t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(p.t, os.WriteFile(path, []byte(content), 0o644))
}

// lines returns the lines of a file that handlers write, or none if there is no such file.
func (p *project) lines(name string) []string {
	data, _ := os.ReadFile(filepath.Join(p.dir, name))
	return splitLines(string(data))
}

func splitLines(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == '\n' })
}

func (p *project) waitLines(name string, n int) {
	p.t.Helper()
	eventually(p.t, fmt.Sprintf("%s has %d lines", name, n), func() bool { return len(p.lines(name)) >= n })
}

func (p *project) exec(sql string, args ...any) {
	p.t.Helper()
	_, err := p.db.Exec(context.Background(), sql, args...)
	must(p.t, err)
}

// begin opens a transaction and runs a statement in it.
func (p *project) begin(sql string) (end func()) {
	p.t.Helper()
	tx, err := p.db.Begin(context.Background())
	must(p.t, err)
	end = func() { _ = tx.Rollback(context.Background()) }
	p.t.Cleanup(end)
	_, err = tx.Exec(context.Background(), sql)
	must(p.t, err)
	return end
}

func column[T any](p *project, sql string, args ...any) []T {
	p.t.Helper()
	rows, _ := p.db.Query(context.Background(), sql, args...)
	values, err := pgx.CollectRows(rows, pgx.RowTo[T])
	must(p.t, err)
	return values
}

func (p *project) number(sql string, args ...any) int {
	p.t.Helper()
	return column[int](p, sql, args...)[0]
}

func (p *project) count(where string) int {
	p.t.Helper()
	return p.number("SELECT count(*) FROM messenger_messages WHERE " + where)
}

func (p *project) waitCount(where string, n int) {
	p.t.Helper()
	eventually(p.t, fmt.Sprintf("%d rows have %s", n, where), func() bool { return p.count(where) == n })
}

// queues returns "name=rows" for each queue.
func (p *project) queues() string {
	p.t.Helper()
	return strings.Join(column[string](p, "SELECT queue_name || '=' || count(*) FROM messenger_messages GROUP BY queue_name ORDER BY 1"), " ")
}

func (p *project) snapshot() []string {
	p.t.Helper()
	return column[string](p, "SELECT m::text FROM messenger_messages m ORDER BY id")
}

const utcNow = "date_trunc('second', now() AT TIME ZONE 'UTC')"

// seed adds the JSON messages {"n":from} to {"n":to}.
func (p *project) seed(queue string, from, to int) {
	p.t.Helper()
	p.exec(`INSERT INTO messenger_messages (body, headers, queue_name, created_at, available_at)
		SELECT '{"n":' || n || '}', '{"type":"App\\Ping"}', $1, `+utcNow+`, `+utcNow+` FROM generate_series($2::int, $3) n`, queue, from, to)
}

func (p *project) insert(queue, body, headers string) {
	p.t.Helper()
	p.exec(`INSERT INTO messenger_messages (body, headers, queue_name, created_at, available_at) VALUES ($1, $2, $3, `+utcNow+`, `+utcNow+`)`, body, headers, queue)
}

// makeDue ends every delay.
func (p *project) makeDue() { p.exec("UPDATE messenger_messages SET available_at = " + utcNow) }

func (p *project) waitListening() {
	p.t.Helper()
	eventually(p.t, "a worker listens", func() bool {
		return p.number("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%' AND state = 'idle'") > 0
	})
}
