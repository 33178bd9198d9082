package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
)

// A queue keeps up if its producers reach their rate, and 99 of 100 messages start within longestWait.
const (
	longestWait = 5 * time.Second
	producers   = 2
	sendEvery   = 20 * time.Millisecond
)

// Both queues get $1 messages with one statement. Their number n is the time of sending, in Unix milliseconds.
const (
	sentAtSQL = `(extract(epoch FROM statement_timestamp()) * 1000)::bigint`
	sendSQL   = `
WITH m AS MATERIALIZED (SELECT replace(body, '"n\";i:1;', '"n\";i:' || ` + sentAtSQL + ` || ';') AS body, headers, date_trunc('second', now() AT TIME ZONE 'UTC') AS at FROM original),
sent AS (INSERT INTO messenger_messages (body, headers, queue_name, created_at, available_at) SELECT body, headers, 'async', at, at FROM m, generate_series(1, $1))
SELECT pg_notify('messenger_messages', 'async')`
	sendToRiverSQL = `
WITH m AS MATERIALIZED (SELECT jsonb_build_object('n', ` + sentAtSQL + `, 'body', body) AS args FROM original)
INSERT INTO riverbench.river_job (args, kind, max_attempts) SELECT args, 'noop', 25 FROM m, generate_series(1, $1)`
)

// At its end, the worker prints how many messages have waited for each number of milliseconds. riverbench does the same.
const waitsWorker = `<?php
$out = fopen('php://fd/3', 'w');
for ($waits = []; false !== $line = fgets(STDIN);) {
    $record = json_decode($line);
    $wait = (int) (microtime(true) * 1000) - $record->payload->n;
    $waits[$wait] = ($waits[$wait] ?? 0) + 1;
    fwrite($out, '{"id":"'.$record->id.'","result":"ack"'.($asked ?? ',"prefetch":250')."}\n");
    $asked = '';
}
file_put_contents('waits', json_encode((object) $waits)."\n", FILE_APPEND | LOCK_EX);
`

// queue is a contender in the sustained run.
type queue struct {
	name, table, send string
	ready             string // counts something once it is at work
	command           []string
}

// load is what a run at one rate has shown.
type load struct {
	keptUp                bool
	p99, walBytes, sizeMB float64
}

func (b *bench) sustained() {
	defer b.write("msgctl.yaml", settings)
	b.write("waits.php", waitsWorker)
	fmt.Printf("\nProducers and consumers together, for %v\n", 10*b.trial)
	var rates []float64
	for _, q := range []queue{
		{"River", "riverbench.river_job", sendToRiverSQL, "SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'LISTEN%'", []string{b.buildRiver(), "-dsn", b.url, "-waits", "waits"}},
		{"msgctl", "messenger_messages", sendSQL, "SELECT count(*) FROM msgctl.workers", []string{b.tools.Msgctl, "consume", "async", "-q", bestConcurrency, "--worker=php waits.php"}},
	} {
		low, high := 0, 32_000
		for high-low > 1000 {
			if rate := (low + high) / 2; b.runAt(q, rate, b.trial).keptUp {
				low = rate
			} else {
				high = rate
			}
		}
		// The highest rate of a minute leaves nothing over for the checkpoints of a longer run.
		rate := low * 9 / 10
		l := b.runAt(q, rate, 10*b.trial)
		fmt.Printf("  %-8s %6d messages/s  kept up: %-5v  p99 wait %.0f ms  WAL %.0f bytes a message  table %.0f MB\n", q.name, rate, l.keptUp, l.p99, l.walBytes, l.sizeMB)
		if rates = append(rates, float64(rate)); !l.keptUp {
			b.missed++
		}
	}
	b.target("over River", rates[1]/rates[0], 1.5, 3)
}

func (b *bench) runAt(q queue, rate int, length time.Duration) (l load) {
	b.startKeyed("", "")
	b.write("waits", "")
	b.sql("DROP SCHEMA IF EXISTS riverbench CASCADE; CHECKPOINT")
	cmd := b.command(q.command[0], q.command[1:]...)
	check(cmd.Start())
	defer func() { _ = cmd.Process.Kill() }()
	waitUntil(q.name+" is at work", func() bool { return b.number(q.ready) > 0 })

	const walSQL = "SELECT (pg_current_wal_lsn() - '0/0')::bigint"
	wal := b.number(walSQL)
	sent := b.produce(q.send, rate, length)
	time.Sleep(longestWait)
	l.walBytes, l.sizeMB = float64(b.number(walSQL)-wal)/float64(sent), float64(b.number("SELECT pg_total_relation_size('"+q.table+"')"))/1e6
	stop(cmd)

	// A message that has not been handled has waited for longer than any other.
	waits, behind := b.readWaits(), sent*99/100
	for _, wait := range slices.Sorted(maps.Keys(waits)) {
		if behind > 0 {
			l.p99, behind = float64(wait), behind-waits[wait]
		}
	}
	l.keptUp = behind <= 0 && l.p99 <= float64(longestWait.Milliseconds()) && float64(sent) >= 0.98*float64(rate)*length.Seconds()
	return l
}

// produce returns how many messages it has sent. A producer that has fallen behind catches up.
func (b *bench) produce(send string, rate int, length time.Duration) int {
	var sent atomic.Int64
	var running sync.WaitGroup
	start, batch := time.Now(), int(float64(rate)*sendEvery.Seconds())/producers
	for range producers {
		conn := must(pgx.Connect(b.ctx, b.url))
		running.Go(func() {
			for next := start; time.Since(start) < length; next = next.Add(sendEvery) {
				time.Sleep(time.Until(next))
				must(conn.Exec(b.ctx, send, batch))
				sent.Add(int64(batch))
			}
			check(conn.Close(b.ctx))
		})
	}
	running.Wait()
	return int(sent.Load())
}

func (b *bench) readWaits() map[int]int {
	total := map[int]int{}
	for line := range strings.Lines(b.read("waits")) {
		var waits map[int]int
		check(json.Unmarshal([]byte(line), &waits))
		for wait, count := range waits {
			total[wait] += count
		}
	}
	return total
}
