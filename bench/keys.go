package main

import (
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"
)

// addKeyedSQL adds the messages $1 to $2. Their key is their customerId, which Symfony wrote as "customer-1".
const addKeyedSQL = `
INSERT INTO messenger_messages (body, headers, queue_name, created_at, available_at)
SELECT replace(replace(body, '"n\";i:1;', '"n\";i:' || n || ';'), 'customer-1',
  $3 || lpad((n % $4)::text, 10 - length($3), '0')), headers, queue_name, created_at, available_at
FROM original, generate_series($1::int, $2::int) n`

// startKeyed makes empty tables, where async and the outbox have further settings.
func (b *bench) startKeyed(async, outbox string) {
	b.write("msgctl.yaml", fmt.Sprintf(`
symfony_version: '8.1'
transports:
  outbox: {dsn: 'doctrine://default?queue_name=outbox', %s}
  async: {dsn: '%%env(ASYNC_DSN)%%', outbox: outbox, %s}`, outbox, async))
	b.reset()
	b.fill("async", 1)
	b.sql(`DROP TABLE IF EXISTS original; CREATE TABLE original AS TABLE messenger_messages;
		TRUNCATE messenger_messages, msgctl.key_indexes, msgctl.key_lines, msgctl.key_turns, msgctl.key_holds, msgctl.permits`)
}

// addKeyed deals n messages out to so many keys, whose names start with prefix.
func (b *bench) addKeyed(n int, prefix string, keys int) { b.sql(addKeyedSQL, 1, n, prefix, keys) }

const byCustomer = "key: customerId, ordered: true"

func (b *bench) ordered() {
	defer b.write("msgctl.yaml", settings)
	handle := func(async string) func() float64 {
		return func() float64 {
			b.startKeyed(async, "")
			b.addKeyed(many, "c", 1000)
			b.sql("ANALYZE messenger_messages; CHECKPOINT")
			return b.drain(many, bestConcurrency)
		}
	}
	f := b.compare("Four no-op workers, with 1,000 keys", "messages/s", side{"unordered", handle("")}, side{"ordered", handle(byCustomer)})
	b.target("ordered over unordered", ratio(f[1], f[0]), 0.3, 0.5)

	relay := func(outbox string, hasRun bool) func() float64 {
		return func() float64 {
			b.startKeyed("", outbox)
			b.reset()
			if hasRun {
				b.fill("outbox", 1)
				b.consume("outbox", 1)
				b.sql("DELETE FROM messenger_messages")
			}
			b.fill("outbox", many) // in the same table, or its index of keys would be built anew
			b.sql("ANALYZE messenger_messages; CHECKPOINT")
			rate, _ := b.consume("outbox", many)
			b.expectRows("async", many)
			return rate
		}
	}
	f = b.compare("Relay within PostgreSQL", "messages/s", side{"unordered", relay("", true)}, side{"ordered", relay("ordered: true", true)},
		side{"ordered, on the outbox's first run", relay("ordered: true", false)})
	b.target("ordered over unordered", ratio(f[1], f[0]), 0.5, 0.8)
	b.beyondReach("the same", ratio(f[1], f[0]), 0.6)
	b.report("on its first run, over unordered", ratio(f[2], f[0]))
}

// hotKey times the other keys once the worker has read the hot one, which it does only once.
func (b *bench) hotKey() {
	defer b.write("msgctl.yaml", settings)
	var peak, reading float64
	beside := func(waiting int) func() float64 {
		return func() (rate float64) {
			b.startKeyed(byCustomer, "")
			b.addKeyed(waiting, "hot", 1)
			b.sql("ANALYZE messenger_messages; CHECKPOINT")
			last, start := b.number("SELECT coalesce(max(id), 0) FROM messenger_messages"), time.Now()
			memory, _ := b.peakMemory(func() bool {
				b.waitForNone(fmt.Sprint("SELECT count(*) FROM messenger_messages WHERE id = ",
					last, " AND ", last, " > (SELECT coalesce(max((progress::json->'lines'->>'read')::bigint), 0) FROM msgctl.key_indexes)"))
				reading = max(reading, time.Since(start).Seconds())
				b.addKeyed(many, "c", 1000)
				rate = many * 1000 / milliseconds(func() {
					b.waitForNone(fmt.Sprint("SELECT count(*) FROM (SELECT FROM messenger_messages WHERE id > ", last, " ORDER BY id DESC LIMIT 1) m"))
				})
				return true
			}, bestConcurrency)
			peak = max(peak, memory)
			return rate
		}
	}
	f := b.compare("Four no-op workers, with 1,000 ordered keys",
		"messages/s", side{"alone", beside(0)}, side{"beside a key with 1,000,000 waiting", beside(million)})
	b.target("beside it over alone", ratio(f[1], f[0]), 0.5, 0.9)
	b.target("peak memory in MB", peak, 100, 64)
	fmt.Printf("  Reading the keys of 1,000,000 rows took up to %.0f s.\n", reading)
}

func (b *bench) waitForNone(count string) {
	waitUntil("there is 0 from "+count, func() bool { return b.number(count) == 0 })
}

// The worker notes when it starts on a message of the key "small", and takes a while over any other.
const startsWorker = `<?php
$out = fopen('php://fd/3', 'w');
while (false !== $line = fgets(STDIN)) {
    $record = json_decode($line);
    str_starts_with($record->payload->customerId, 'small') ? file_put_contents('starts', microtime(true)."\n", FILE_APPEND) : usleep(2000);
    fwrite($out, json_encode(['id' => $record->id, 'result' => 'ack'])."\n");
}
`

// starts runs so many workers during work, and until n small messages have started. It returns when those did, in Unix seconds.
func (b *bench) starts(workers, n int, work func()) (times []float64) {
	b.write("starts.php", startsWorker)
	b.write("starts", "")
	var fleet []*exec.Cmd
	for range workers {
		cmd := b.command(b.tools.Msgctl, "consume", "async", "-q", bestConcurrency, "--worker=php starts.php")
		check(cmd.Start())
		fleet = append(fleet, cmd)
	}
	work()
	var lines []string
	for deadline := time.Now().Add(5 * time.Minute); len(lines) < n && time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		lines = strings.Fields(b.read("starts"))
	}
	for _, cmd := range fleet {
		stop(cmd)
	}
	expect("starts", len(lines), n)
	for _, line := range lines {
		times = append(times, must(strconv.ParseFloat(line, 64)))
	}
	slices.Sort(times)
	return times
}

func (b *bench) fairness() {
	defer b.write("msgctl.yaml", settings)
	after := func(pause time.Duration) func() float64 {
		return func() float64 {
			b.startKeyed("key: customerId, fair: true", "")
			var sent time.Time
			return b.starts(1, 1, func() {
				b.addKeyed(many, "large", 1)
				time.Sleep(pause)
				sent = time.Now()
				b.addKeyed(1, "small", 1)
			})[0] - float64(sent.UnixMicro())/1e6
		}
	}
	f := b.compare("A small tenant's wait behind 100,000 messages",
		"s", side{"which have waited for 5 s", after(5 * time.Second)}, side{"which were committed just before", after(0)})
	b.target("once they have waited", f[0].median(), 2, 0.5)
	b.target("just after them", f[1].median(), 2, 0.5)
}

func (b *bench) rateLimit() {
	defer b.write("msgctl.yaml", settings)
	const n = 1100
	most := 0
	f := b.compare("Three workers under a rate of 100/s", "messages/s", side{"msgctl", func() float64 {
		b.startKeyed("limits: {rate: 100/s}", "")
		times := b.starts(3, n, func() { b.addKeyed(n, "small", 1) })
		for i, at := range times {
			end, _ := slices.BinarySearch(times, at+1)
			most = max(most, end-i)
		}
		return (n - 100) / (times[n-1] - times[99]) // the first hundred start at once
	}})
	b.target("the rate reached", f[0].median(), 90, 99)
	b.target("the most starts in any second", float64(most), 100, 99)
}
