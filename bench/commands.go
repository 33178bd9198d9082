package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
)

const commandSettings = settings + `
  failed: doctrine://default?queue_name=failed
  steps: {dsn: 'doctrine://default?queue_name=steps', key: n, ordered: true}
failure_transport: failed
`

// backlogSQL puts a row of another queue beside each of $1. The statistics know nothing of either.
const backlogSQL = `
INSERT INTO messenger_messages (body, headers, queue_name, created_at, available_at)
SELECT CASE WHEN own THEN replace(body, '"n\";i:1;', '"n\";i:' || n || ';') ELSE '{}' END, headers,
  CASE WHEN own THEN queue_name ELSE 'other' END, created_at, available_at
FROM models, generate_series(1, $2) n, unnest(ARRAY[true, false]) own WHERE queue_name = $1 ORDER BY n`

const entriesSQL = `INSERT INTO messenger_inbox SELECT 'recorded', md5(n::text), '2020-01-01'::timestamp + n / 1000 * interval '1 s'
FROM generate_series(1, $1::int) n`

// The bare statements do what their commands cannot do without. {q} is the queue.
const (
	ofQueue    = ` FROM messenger_messages WHERE queue_name = '{q}'`
	countSQL   = `SELECT queue_name, count(*), count(delivered_at), min(available_at) FROM messenger_messages GROUP BY 1`
	firstSQL   = `SELECT (SELECT count(*)` + ofQueue + `), *` + ofQueue + ` ORDER BY id LIMIT 50`
	readAllSQL = `SELECT *` + ofQueue
	shiftSQL   = `WITH gone AS (DELETE` + ofQueue + ` RETURNING *) INSERT INTO messenger_messages
  (body, headers, queue_name, created_at, available_at) SELECT body || '', headers, 'recorded', now(), now() FROM gone`
	addSQL = `INSERT INTO messenger_messages (body, headers, queue_name, created_at, available_at)
  SELECT body || '', headers, queue_name, now(), now() FROM models, generate_series(1, {n}) WHERE queue_name = '{q}'`
	changeSQL = `UPDATE messenger_messages SET available_at = now(), body = body || '' WHERE queue_name = '{q}'`
)

// job is a command, with the queue that it works on, its bare SQL, and how many of n messages it leaves there.
type job struct {
	args, queue, bare string
	leaves            int
}

var jobs = []job{
	{"stats", "async", countSQL, 1}, {"doctor --max-age=1h", "async", countSQL, 1}, {"show async", "async", firstSQL, 1},
	{"show async --stats", "async", readAllSQL, 1}, {"find n=7", "async", "TABLE messenger_messages", 1},
	{"export async", "async", readAllSQL, 1},
	{"failed:show", "failed", firstSQL, 1}, {"failed:show --where=n=7", "failed", readAllSQL, 1},
	{"export failed", "failed", readAllSQL, 1},
	{"remove async --all --force", "async", "DELETE" + ofQueue, 0}, {"failed:remove --all --force", "failed", "DELETE" + ofQueue, 0},
	{"move async --to=recorded --all --force", "async", shiftSQL, 0}, {"failed:retry --all --force", "failed", shiftSQL, 0},
	{"edit async --all --due=1h --force", "async", changeSQL, 1}, {"edit async --all --set=n=5 --force", "async", changeSQL, 1},
	{"import --force", "async", addSQL, 2}, {`send --transport=steps --type=App\Message\OrderPlaced`, "steps", addSQL, 2},
	{"inbox:prune", "async", "DELETE FROM messenger_inbox", 1},
}

// The most that a command may cost: for ten times the input, and in CPU time over its bare SQL.
const mostGrowth, mostOverBare = 12, 10

// commands times each command on a table that nobody has tuned for it. That takes long, so a command gets one round.
// One round can be off by half, so a command that comes near a limit gets three new rounds, whose median counts.
func (b *bench) commands() {
	defer func(usual int) { b.rounds = usual }(b.rounds)
	b.write("msgctl.yaml", commandSettings)
	defer b.write("msgctl.yaml", settings)
	b.makeModels()
	defer b.sql("DROP TABLE models")
	for _, j := range jobs {
		sized := func(n int) multiSide {
			return multiSide{fmt.Sprint("msgctl, ", n), func() []float64 { return b.timeCommand(j, n) }}
		}
		bare := multiSide{"Limit: the bare SQL", func() []float64 { return b.timeBare(j, many) }}
		measure := func(rounds int) (growth, overBare float64) {
			b.rounds = rounds
			f := b.compareAll("msgctl "+j.args, []string{"ms", "ms of CPU, with the database's"}, sized(many/10), sized(many), bare)
			return ratio(f[0][1], f[0][0]), ratio(f[1][1], f[1][2])
		}
		growth, overBare := measure(1)
		if max(growth/mostGrowth, overBare/mostOverBare) > 0.9 {
			growth, overBare = measure(3)
		}
		b.target("ten times the input", growth, mostGrowth, 10)
		b.target("CPU time over the bare SQL", overBare, mostOverBare, 3)
	}
}

// oddJobs times what has no bare SQL.
func (b *bench) oddJobs() {
	b.write("msgctl.yaml", commandSettings)
	defer b.write("msgctl.yaml", settings)
	b.makeModels()
	defer b.sql("DROP TABLE models")
	b.growth("msgctl failed:retry --handle", many/5, func(n int) float64 {
		b.prepareUntuned("failed", n)
		defer b.expectRows("failed", 0)
		return milliseconds(func() {
			b.exec(b.tools.Msgctl, "failed:retry", "--all", "--force", "--handle", "-q", "--worker=php worker.php")
		})
	})
	b.growth("An ordered transport from which all but the last 100 were removed", many, b.timeAfterRemoval)
	b.growth("msgctl import of one line, by its kB", 40_000, b.timeLongLine)
}

// makeModels keeps a waiting message, and a failed one of 5 kB.
func (b *bench) makeModels() {
	b.prepare("async", 1)
	b.consume("async", 1, "--worker", `read -r line; printf '{"id":"2","result":"fail","error":"%s"}\n' "$(seq -s ' at line ' 330)" >&3`)
	b.fill("async", 1)
	b.sql("CREATE TABLE models AS TABLE messenger_messages")
	b.sql("INSERT INTO models SELECT id, body, headers, 'steps', created_at, available_at FROM models WHERE queue_name = 'async'")
}

func (b *bench) prepareUntuned(queue string, n int) {
	b.reset()
	b.sql("ALTER TABLE messenger_messages SET (autovacuum_enabled = off); ALTER TABLE messenger_inbox SET (autovacuum_enabled = off)")
	b.sql("ANALYZE messenger_messages, messenger_inbox")
	b.sql(backlogSQL, queue, n)
}

func (b *bench) prepareJob(j job, n int) {
	b.prepareUntuned(j.queue, n)
	if j.args == "inbox:prune" {
		b.sql(entriesSQL, n)
	}
	b.sql("SELECT count(*) FROM messenger_messages; CHECKPOINT")
}

func (b *bench) timeCommand(j job, n int) []float64 {
	b.prepareJob(j, n)
	args := strings.Fields(j.args)
	cmd := b.command(b.tools.Msgctl, args...)
	switch args[0] {
	case "import":
		b.write("input", b.exec(b.tools.Msgctl, "export", "async", "-q"))
	case "send":
		b.write("input", strings.Repeat(`{"n":1,"note":"`+strings.Repeat("x", 300)+`"}`+"\n", n))
	default:
		b.write("input", "")
	}
	input := must(os.Open(filepath.Join(b.dir, "input")))
	defer func() { check(input.Close()) }()
	cmd.Stdin = input
	before := b.allServerTime()
	took := milliseconds(func() {
		err := cmd.Run()
		if cmd.ProcessState.ExitCode() != 2 { // doctor and find tell of the other queue's rows
			check(err)
		}
	})
	spent := b.allServerTime() - before + cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	b.expectRows(j.queue, j.leaves*n)
	expect("inbox entries", b.number("SELECT count(*) FROM messenger_inbox"), 0)
	return []float64{took, spent.Seconds() * 1000}
}

func (b *bench) timeBare(j job, n int) []float64 {
	b.prepareJob(j, n)
	statement := strings.NewReplacer("{q}", j.queue, "{n}", fmt.Sprint(n)).Replace(j.bare)
	before := b.allServerTime() + ownTime()
	took := milliseconds(func() {
		rows, _ := b.conn.Query(b.ctx, statement, pgx.QueryExecModeSimpleProtocol)
		for rows.Next() {
		}
		check(rows.Err())
	})
	return []float64{took, (b.allServerTime() + ownTime() - before).Seconds() * 1000}
}

func ownTime() time.Duration {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// allServerTime is serverTime with the processes that have ended.
func (b *bench) allServerTime() time.Duration {
	time.Sleep(50 * time.Millisecond) // for those that are ending
	postmaster := statOf(b.number("SELECT pg_backend_pid()")).parent
	return b.serverTime() + statOf(postmaster).childrensTime
}

func (b *bench) timeAfterRemoval(n int) float64 {
	const left = 100
	b.prepareUntuned("steps", n)
	b.consume("steps", 1, "--worker=php worker.php", "--limit=1") // which reads the keys
	b.exec(b.tools.Msgctl, "remove", "steps", "--all", "--force", fmt.Sprint("--limit=", n-1-left))
	defer b.expectRows("steps", 0)
	return milliseconds(func() { b.consume("steps", left, "--worker=php worker.php") })
}

func (b *bench) timeLongLine(kilobytes int) float64 {
	b.reset()
	cmd := b.command(b.tools.Msgctl, "import", "--force")
	body := strings.Repeat("0123456789", 100*kilobytes)
	cmd.Stdin = strings.NewReader(`{"transport":"async","headers":"{\"type\":\"a.b\"}","body":"{\"text\":\"` + body + `\"}"}`)
	defer b.expectRows("async", 1)
	return milliseconds(func() { check(cmd.Run()) })
}
