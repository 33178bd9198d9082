package main

import (
	"context"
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
	// A run is given up at hopelessWait. By then over a hundredth of ten minutes' messages have waited too long.
	hopelessWait = 3 * longestWait
)

// Both queues get $1 messages with one statement. Their number n is the time of sending, in Unix milliseconds.
const (
	sentAtSQL = `(extract(epoch FROM statement_timestamp()) * 1000)::bigint`
	sendSQL   = `
WITH m AS MATERIALIZED (SELECT replace(body, '"n\";i:1;', '"n\";i:' || ` + sentAtSQL +
		` || ';') AS body, headers, date_trunc('second', now() AT TIME ZONE 'UTC') AS at FROM original),
sent AS (INSERT INTO messenger_messages (body, headers, queue_name, created_at, available_at)
  SELECT body, headers, 'async', at, at FROM m, generate_series(1, $1))
SELECT pg_notify('messenger_messages', 'async')`
	sendToRiverSQL = `
WITH m AS MATERIALIZED (SELECT jsonb_build_object('n', ` + sentAtSQL + `, 'body', body) AS args FROM original)
INSERT INTO riverbench.river_job (args, kind, max_attempts) SELECT args, 'noop', 25 FROM m, generate_series(1, $1)`
)

// These give the seconds for which the oldest message has waited.
const (
	oldestWaitSQL = `SELECT coalesce(extract(epoch FROM now() AT TIME ZONE 'UTC' - min(available_at)), 0)::int
  FROM messenger_messages WHERE queue_name = 'async'`
	oldestWaitInRiverSQL = `
SELECT coalesce(extract(epoch FROM now() - min(scheduled_at)), 0)::int
  FROM riverbench.river_job WHERE state = 'available' AND queue = 'default' AND priority = 1`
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
	name, table, send, oldestWait string
	left                          string // counts the messages that are not finished
	ready                         string // counts something once it is at work
	command                       []string
}

// load is what a run at one rate has shown.
type load struct {
	keptUp                bool
	p99, walBytes, sizeMB float64
	vacuums               int // that were completed
}

func (b *bench) sustained() {
	defer b.write("msgctl.yaml", settings)
	b.write("waits.php", waitsWorker)
	fmt.Printf("\nProducers and consumers together, for %v\n", 10*b.trial)
	_, river := b.sustainedRate(queue{
		name: "River", table: "riverbench.river_job", send: sendToRiverSQL, oldestWait: oldestWaitInRiverSQL,
		left:    "SELECT count(*) FROM riverbench.river_job WHERE state IN ('available', 'running')",
		ready:   "SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'LISTEN%'",
		command: []string{b.buildRiver(), "-dsn", b.url, "-waits", "waits"},
	})
	ours, _ := b.sustainedRate(queue{
		name: "msgctl", table: "messenger_messages", send: sendSQL, oldestWait: oldestWaitSQL,
		left:  "SELECT count(*) FROM messenger_messages WHERE queue_name = 'async'",
		ready: "SELECT count(*) FROM msgctl.workers", command: []string{
			b.tools.Msgctl, "consume", "async", "-q", bestConcurrency, "--worker=php waits.php",
		},
	})
	b.target("over the most that River may sustain", float64(ours)/float64(river), 1.5, 3)
}

// sustainedRate searches with short runs, and returns a rate that a long run has confirmed. If a long run
// fell behind before that one, most is its rate, since the truth lies between the two. Otherwise both are the same.
func (b *bench) sustainedRate(q queue) (confirmed, most int) {
	const precision = 1000
	low, high := 0, 64_000
	for high-low > precision {
		if rate := (low + high) / 2; b.runAt(q, rate, b.trial).keptUp {
			low = rate
		} else {
			high = rate
		}
	}
	fmt.Printf("  %-8s %6d messages/s  kept up for %v\n", q.name, low, b.trial)
	// The highest rate of a minute leaves nothing over for the checkpoints of a longer run.
	for rate := low * 9 / 10; rate >= precision; rate = rate * 4 / 5 {
		if l := b.runAt(q, rate, 10*b.trial); l.keptUp {
			fmt.Printf("  %-8s %6d messages/s  kept up  p99 wait %.0f ms  WAL %.0f bytes a message  table %.0f MB  %d vacuums\n",
				q.name, rate, l.p99, l.walBytes, l.sizeMB, l.vacuums)
			return rate, max(rate, most)
		}
		most = rate
		fmt.Printf("  %-8s %6d messages/s  fell behind\n", q.name, rate)
	}
	panic(fmt.Errorf("%s kept up with no rate", q.name))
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
	sent := b.produce(q, rate, length)
	time.Sleep(longestWait)
	l.walBytes, l.sizeMB = float64(b.number(walSQL)-wal)/float64(sent), float64(b.number("SELECT pg_total_relation_size('"+q.table+"')"))/1e6
	l.vacuums = b.number("SELECT pg_stat_get_autovacuum_count('" + q.table + "'::regclass)")
	accounted := b.number(q.left)
	stop(cmd)

	// A message that has not been handled has waited for longer than any other.
	waits, behind := b.readWaits(), sent*99/100
	for _, wait := range slices.Sorted(maps.Keys(waits)) {
		accounted += waits[wait]
		if behind > 0 {
			l.p99, behind = float64(wait), behind-waits[wait]
		}
	}
	expect("messages that "+q.name+" neither handled nor kept", max(sent-accounted, 0), 0)
	l.keptUp = behind <= 0 && l.p99 <= float64(longestWait.Milliseconds()) && float64(sent) >= 0.98*float64(rate)*length.Seconds()
	return l
}

// produce returns how many messages it has sent. A producer that has fallen behind catches up.
func (b *bench) produce(q queue, rate int, length time.Duration) int {
	ctx, giveUp := context.WithTimeout(b.ctx, length)
	defer giveUp()
	var sent atomic.Int64
	var running sync.WaitGroup
	start, batch := time.Now(), int(float64(rate)*sendEvery.Seconds())/producers
	for range producers {
		conn := must(pgx.Connect(b.ctx, b.url))
		running.Go(func() {
			for next := start; ctx.Err() == nil; next = next.Add(sendEvery) {
				time.Sleep(time.Until(next))
				must(conn.Exec(b.ctx, q.send, batch))
				sent.Add(int64(batch))
			}
			check(conn.Close(b.ctx))
		})
	}
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-time.After(longestWait):
			if b.number(q.oldestWait) > int(hopelessWait.Seconds()) {
				giveUp()
			}
		}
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
