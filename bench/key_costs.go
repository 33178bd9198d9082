package main

import (
	"fmt"
	"os/exec"
	"time"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/testenv"
)

// counting returns a bench on a server of its own that counts statements and buffers, which would slow the other groups.
func (b *bench) counting() (counted *bench, end func()) {
	c := *b
	c.server = must(testenv.StartPostgres(testenv.PostgreSQL, "shared_preload_libraries=pg_stat_statements", "autovacuum=off"))
	c.url = c.server.URL("postgres")
	c.conn = must(pgx.Connect(c.ctx, c.url))
	c.sql("CREATE EXTENSION pg_stat_statements; SET pg_stat_statements.track = none")
	return &c, func() {
		c.server.Close()
		b.missed = c.missed
		b.write("msgctl.yaml", settings)
	}
}

func (b *bench) startWorker(args ...string) *exec.Cmd {
	cmd := b.command(b.tools.Msgctl, append([]string{"consume", "-q"}, args...)...)
	check(cmd.Start())
	return cmd
}

// perSecond returns by how much the value of a query grows.
func (b *bench) perSecond(query string) float64 {
	const watched = 5 * time.Second
	before := b.number(query)
	time.Sleep(watched)
	return float64(b.number(query)-before) / watched.Seconds()
}

func (b *bench) keyCosts() {
	c, end := b.counting()
	defer end()
	c.waitingKeys()
	c.emptyKeyed()
	c.oldSnapshot()
}

func (b *bench) waitingKeys() {
	const keys = 10_000
	f := b.compare("WAL with 10,000 keys that wait for their rate", "MB/s", side{"msgctl", func() float64 {
		b.startKeyed("key: customerId, limits: {per_key: {rate: 1/1h}}", "")
		b.addKeyed(2*keys, "c", keys)
		defer stop(b.startWorker("async", bestConcurrency, "--worker=php worker.php"))
		b.waitForNone(fmt.Sprint("SELECT count(*) - ", keys, " FROM messenger_messages"))
		time.Sleep(3 * time.Second)
		return b.perSecond("SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint") / 1e6
	}})
	b.target("in kB a second", 1000*f[0].median(), 50, 5)
}

func (b *bench) emptyKeyed() {
	idle := func(more string) func() float64 {
		return func() float64 {
			yaml := "symfony_version: '8.1'\ntransports:\n"
			for n := range 6 {
				yaml += fmt.Sprintf("  idle%[1]d: {dsn: 'doctrine://default?queue_name=idle%[1]d', %s}\n", n, more)
			}
			b.write("msgctl.yaml", yaml)
			b.reset()
			defer stop(b.startWorker("--all", "--worker=php worker.php"))
			time.Sleep(2 * time.Second)
			return b.perSecond("SELECT sum(calls)::bigint FROM pg_stat_statements")
		}
	}
	f := b.compare("An idle worker with six transports", "statements/s", side{"plain", idle("")}, side{"ordered", idle(byCustomer)})
	b.target("ordered over plain", ratio(f[1], f[0]), 2, 1.1)
}

// The worker waits before its first message, and after so many as the next file names.
const steppingWorker = `<?php
$out = fopen('php://fd/3', 'w');
for ($count = 0; false !== $line = fgets(STDIN); ++$count) {
    if (in_array($count, [0, 1000, 4000, 5000])) {
        file_put_contents('reached', $count);
        while (file_get_contents('allowed') <= $count) usleep(1000);
    }
    fwrite($out, '{"id":"'.json_decode($line)->id.'","result":"ack"}'."\n");
}
`

func (b *bench) oldSnapshot() {
	b.write("stepping.php", steppingWorker)
	buffers := func(async string) func() []float64 {
		return func() []float64 {
			b.startKeyed(async, "")
			b.addKeyed(5100, "c", 10)
			holder := must(pgx.Connect(b.ctx, b.url))
			defer func() { check(holder.Close(b.ctx)) }()
			must(holder.Exec(b.ctx, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1"))
			b.write("allowed", "0")
			b.write("reached", "")
			defer stop(b.startWorker("async", "--fetch-size=10", "--worker=php stepping.php"))
			defer b.write("allowed", "9999")
			at := func(count string) float64 {
				b.write("allowed", count)
				waitUntil("the worker has reached "+count, func() bool { return b.read("reached") == count })
				return float64(b.number("SELECT sum(shared_blks_hit + shared_blks_read)::bigint FROM pg_stat_statements"))
			}
			start, early, late, end := at("0"), at("1000"), at("4000"), at("5000")
			return []float64{(early - start) / 1000, (end - late) / 1000}
		}
	}
	f := b.compareAll("Ten keys under an old snapshot", []string{"buffers for each message at the start", "the same after 4,000"},
		multiSide{"plain", buffers("")}, multiSide{"ordered", buffers(byCustomer)}, multiSide{"fair", buffers("key: customerId, fair: true")})
	b.target("ordered, after over the start", ratio(f[1][1], f[0][1]), 3, 1.5)
	b.target("fair, after over the start", ratio(f[1][2], f[0][2]), 3, 1.5)
}

// oneKey runs an application's handler, as the other side does.
func (b *bench) oneKey() {
	const n = 3000
	shop := b.shop("Count")
	shop.write("msgctl.yaml", "transports: {async: {"+byCustomer+"}}")
	shop.console("cache:clear")
	timed := func(program string, args ...string) func() float64 {
		return func() float64 {
			b.prepare("async", n)
			var out string
			took := milliseconds(func() { out = shop.exec(program, args...) })
			expect("handled", readTally(out).Handled, n)
			b.expectRows("async", 0)
			return n * 1000 / took
		}
	}
	php := testenv.Symfony81.Program("php")
	f := b.compare("One ordered key with an application's no-op handler", "messages/s",
		side{"messenger:consume", timed(php, "bin/console", "messenger:consume", "async", fmt.Sprint("--limit=", n))},
		side{"msgctl", timed(b.tools.Msgctl, "consume", "async", "--until-empty", "-q")},
		side{"msgctl, with four slots", timed(b.tools.Msgctl, "consume", "async", "--until-empty", "-q", bestConcurrency)})
	b.target("over messenger:consume", ratio(f[1], f[0]), 0.5, 1)
	b.target("the same with four slots", ratio(f[2], f[0]), 0.5, 1)
}
