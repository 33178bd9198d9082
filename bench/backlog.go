package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

const million = 1_000_000

// peakMemory runs a worker until done says so, and returns the most that msgctl itself had resident, in MB.
func (b *bench) peakMemory(done func() bool, flags ...string) (megabytes float64, _ tally) {
	var out strings.Builder
	cmd := b.command(b.tools.Msgctl, append([]string{"consume", "async", "-q", "--worker=php worker.php"}, flags...)...)
	cmd.Stderr = &out
	for check(cmd.Start()); !done(); {
		time.Sleep(100 * time.Millisecond)
	}
	megabytes = procMegabytes(cmd.Process.Pid, "status", "VmHWM:")
	stop(cmd)
	return megabytes, readTally(out.String())
}

func (b *bench) backlog() {
	var counts, stats, draining []float64
	f := b.compare("Draining a backlog", "messages/s",
		side{"100,000 waiting", func() float64 {
			b.prepare("async", many)
			return b.drain(many)
		}},
		side{"1,000,000 waiting", func() float64 {
			b.prepare("async", million)
			b.sql("VACUUM messenger_messages")
			counts = append(counts, milliseconds(func() { expect("rows", b.number("SELECT count(*) FROM messenger_messages"), million) }))
			stats = append(stats, milliseconds(func() {
				expect("counts of a million", strings.Count(b.exec(b.tools.Msgctl, "stats", "async", "--format=json"), `"count": 1000000,`), 1)
			}))
			last, start := b.number("SELECT max(id) FROM messenger_messages"), time.Now()
			peak, t := b.peakMemory(func() bool {
				return b.number(fmt.Sprint("SELECT count(*) FROM messenger_messages WHERE id = ", last)) == 0
			})
			rate := float64(t.Handled) / time.Since(start).Seconds()
			_, rest := b.consume("async", 1, "--worker=php worker.php")
			expect("the sum of their numbers", t.Sum+rest.Sum, million*(million+1)/2)
			draining = append(draining, peak)
			return rate
		}})
	b.target("the large over the small", ratio(f[1], f[0]), 0.7, 0.9)

	replay := func(values *[]float64) func() float64 {
		return func() (first float64) {
			first, *values = (*values)[0], (*values)[1:]
			return first
		}
	}
	f = b.compare("Counting 1,000,000 rows", "ms", side{"A bare count(*)", replay(&counts)},
		side{"msgctl stats, start-up included", replay(&stats)})
	b.target("over the bare count", ratio(f[1], f[0]), 5, 2)
	f = b.compare("Peak resident memory", "MB", side{"Draining 1,000,000", replay(&draining)}, side{"Idle", func() float64 {
		start := time.Now()
		peak, _ := b.peakMemory(func() bool { return time.Since(start) > 3*time.Second })
		return peak
	}})
	b.target("draining", f[0].median(), 64, 32)
	b.target("idle", f[1].median(), 64, 32)
}

func (b *bench) planner() {
	// Autovacuum would mend the statistics in mid-run.
	tuned := func(before, after string) {
		b.reset("--tune")
		b.sql("ALTER TABLE messenger_messages SET (autovacuum_enabled = off);" + before)
		b.fill("async", many)
		b.sql(after + "CHECKPOINT")
	}
	const analyze = "ANALYZE messenger_messages;"
	f := b.compare("Draining 100,000 after --tune", "messages/s",
		side{"With good statistics", func() float64 {
			tuned("", analyze)
			return b.drain(many)
		}},
		side{"With those of a drained table", func() float64 {
			tuned("", "DELETE FROM messenger_messages;")
			b.sql("VACUUM (ANALYZE, TRUNCATE false) messenger_messages")
			b.fill("async", many)
			b.sql("CHECKPOINT")
			return b.drain(many)
		}},
		side{"Behind another queue's 1,000,000 rows", func() float64 {
			tuned(fmt.Sprintf(`INSERT INTO messenger_messages (body, headers, queue_name, created_at, available_at)
				SELECT repeat('x', %d), '[]', 'other', '2020-01-01', '2020-01-01' FROM generate_series(1, %d)`, messageSize, million), analyze)
			return b.drain(many)
		}},
		side{"Under an old snapshot", func() float64 {
			tuned("", analyze)
			holder := must(pgx.Connect(b.ctx, b.url))
			defer func() { check(holder.Close(b.ctx)) }()
			must(holder.Exec(b.ctx, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1"))
			return b.drain(many)
		}})
	for i, name := range []string{"stale statistics", "behind another queue", "an old snapshot"} {
		b.target(name+" over good", ratio(f[i+1], f[0]), 0.5, 0.8)
	}
}

func (b *bench) sizes() {
	b.write("large.php", strings.Replace(worker, "<?php", "<?php ini_set('memory_limit', '-1');", 1))
	pass := func(megabytes int) side {
		return side{fmt.Sprint(megabytes, " MB"), func() float64 {
			b.reset()
			b.exec("php", "-d", "memory_limit=-1", b.tools.Peer, "send", "outbox", "--outbox=async", fmt.Sprint("--size=", megabytes*million))
			return milliseconds(func() {
				_, t := b.consume("outbox", 1, "async", "--worker=php large.php")
				expect("handled", t.Handled, 1)
			}) / float64(megabytes)
		}}
	}
	f := b.compare("One message through the relay and a worker", "ms for each MB", pass(10), pass(60))
	b.target("the large over the small", ratio(f[1], f[0]), 1.5, 1)

	b.write("failing.php", failingWorker)
	f = b.compare("A failing 60 MB message of four million values, peak memory", "MB", side{"msgctl", func() float64 {
		b.prepare("async", 1)
		b.sql(manyValuesSQL)
		expect("MB in the message", b.number("SELECT round(octet_length(body) / 1e7) * 10 FROM messenger_messages"), 60)
		peak, _ := b.peakMemory(func() bool {
			return b.number("SELECT count(*) FROM messenger_messages WHERE queue_name = 'async'") == 0
		}, "--worker=php failing.php")
		expect("failures", b.number("SELECT count(*) FROM messenger_messages WHERE queue_name = 'msgctl_failed'"), 1)
		return peak
	}})
	b.target("peak memory in MB", f[0].median(), 400, 200)
}

// manyValuesSQL puts a list in the place of the message's number.
const manyValuesSQL = `
UPDATE messenger_messages SET body = replace(body, '"n\";i:1;',
  '"n\";a:4000000:{' || (SELECT string_agg('i:' || i || ';i:' || i % 1000 || ';', '') FROM generate_series(0, 3999999) i) || '}')`

const failingWorker = `<?php
while (false !== $line = fgets(STDIN)) {
    file_put_contents('php://fd/3', json_encode(['id' => json_decode($line)->id, 'result' => 'fail'])."\n");
}
`
