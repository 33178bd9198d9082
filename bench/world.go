package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/testenv"
)

// Each side gets a backlog that takes it some seconds.
const (
	few, many   = 1_000, 100_000
	messageSize = 600
)

const settings = `
symfony_version: '8.1'
transports:
  outbox: doctrine://default?queue_name=outbox
  async: {dsn: '%env(ASYNC_DSN)%', outbox: outbox}
  other: {dsn: 'doctrine://default?queue_name=other', outbox: outbox}
  recorded: {dsn: 'doctrine://default?queue_name=recorded', inbox: true}
`

// fetchSize is Symfony's fastest setting.
const fetchSize = "--fetch-size=100"

const tableDSN = "doctrine://default?queue_name=async"

// The worker decodes every record, and adds up their numbers for the check. Its argument is added to its first reply.
const worker = `<?php
$out = fopen('php://fd/3', 'w');
for ($count = $sum = 0; false !== $line = fgets(STDIN); ++$count) {
    $record = json_decode($line);
    $sum += $record->payload->n;
    fwrite($out, '{"id":"'.$record->id.'","result":"ack"'.($count ? '' : $argv[1] ?? '')."}\n");
}
fwrite(STDERR, json_encode(['handled' => $count, 'sum' => $sum])."\n");
`

// prefetching is the worker, asking to be sent records ahead.
const prefetching = `--worker=php worker.php ',"prefetch":250'`

// multiplySQL numbers copies of the one message that Symfony has written.
const multiplySQL = `
WITH original AS (DELETE FROM messenger_messages WHERE queue_name = $1 RETURNING *)
INSERT INTO messenger_messages (body, headers, queue_name, created_at, available_at)
SELECT replace(body, '"n\";i:1;', '"n\";i:' || n || ';'), headers, queue_name,
  created_at, available_at FROM original, generate_series(1, $2) n`

type bench struct {
	ctx    context.Context
	rounds int
	trial  time.Duration
	tools  *testenv.Tools
	server *testenv.Postgres
	conn   *pgx.Conn
	// How commands run.
	dir, url, async string

	missed int
	panels []panel
}

func (b *bench) start() {
	b.tools = must(testenv.BuildTools())
	b.server = must(testenv.StartPostgres(testenv.PostgreSQL, "fsync=on", "shared_buffers=2GB", "max_wal_size=8GB"))
	b.dir, b.url, b.async = b.tools.Dir, b.server.URL("postgres"), tableDSN
	check(testenv.Symfony81.Use())
	b.conn = must(pgx.Connect(b.ctx, b.url))
	b.write("msgctl.yaml", settings)
	b.write("worker.php", worker)
	b.reset()
}

func (b *bench) close() {
	if b.server != nil {
		b.server.Close()
	}
	if b.tools != nil {
		b.tools.Close()
	}
}

func (b *bench) write(name, content string) {
	check(os.WriteFile(filepath.Join(b.dir, name), []byte(content), 0o600))
}

func (b *bench) read(name string) string {
	return string(must(os.ReadFile(filepath.Join(b.dir, name))))
}

func (b *bench) sql(statement string, args ...any) { must(b.conn.Exec(b.ctx, statement, args...)) }

func (b *bench) number(query string) (n int) {
	check(b.conn.QueryRow(b.ctx, query).Scan(&n))
	return n
}

// reset makes the tables anew, as Symfony 8.1 has them: one composite index, and no trigger.
func (b *bench) reset(flags ...string) {
	b.sql("DROP TABLE IF EXISTS messenger_messages, messenger_inbox, peer_handled")
	b.exec(b.tools.Msgctl, append([]string{"setup-transports", "-q"}, flags...)...)
}

// fill gives an empty queue n messages. A message with no stamp of the outbox has messageSize bytes.
func (b *bench) fill(queue string, n int) {
	args := []string{b.tools.Peer, "send", queue, fmt.Sprint("--size=", max(0, messageSize-plainSize))}
	if queue == "outbox" {
		args = append(args, "--outbox=async")
	}
	b.exec("php", args...)
	b.sql(multiplySQL, queue, n)
}

// plainSize is that of peer.php's message without padding.
const plainSize = 562

// prepare gives a new table one backlog, and the planner its statistics.
func (b *bench) prepare(queue string, n int) {
	b.reset()
	b.fill(queue, n)
	b.sql("ANALYZE messenger_messages; CHECKPOINT")
}

func (b *bench) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = b.dir, append(os.Environ(), "DATABASE_URL="+b.url, "ASYNC_DSN="+b.async, b.tools.Opcache)
	return cmd
}

func (b *bench) exec(program string, args ...string) string {
	cmd := b.command(program, args...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		check(fmt.Errorf("%s: %w: %.2000s", cmd, err, out))
	}
	return string(out)
}

// tally is what the handlers of a run say about it.
type tally struct {
	Handled, Sum int
	Seconds      float64
}

func readTally(out string) (total tally) {
	for line := range strings.Lines(out) {
		var one tally
		if json.Unmarshal([]byte(line), &one) == nil {
			total = tally{total.Handled + one.Handled, total.Sum + one.Sum, max(total.Seconds, one.Seconds)}
		}
	}
	return total
}

func expect(what string, got, want int) {
	if got != want {
		check(fmt.Errorf("%s: got %d, want %d", what, got, want))
	}
}

func (b *bench) expectRows(queue string, want int) {
	expect("rows in "+queue, b.number("SELECT count(*) FROM messenger_messages WHERE queue_name = '"+queue+"'"), want)
}

func (b *bench) firstBody() (body string) {
	check(b.conn.QueryRow(b.ctx, "SELECT body FROM messenger_messages").Scan(&body))
	return body
}

// symfony drains a queue of n messages, and returns the rate without PHP's start-up. LISTEN would only slow it.
func (b *bench) symfony(processes, n int, queue string, flags ...string) float64 {
	outputs := make([][]byte, processes)
	var running sync.WaitGroup
	for i := range outputs {
		running.Go(func() {
			args := []string{
				b.tools.Peer, "consume", queue + "=doctrine://default?use_notify=false&queue_name=" + queue, "--until-empty", "--sleep=0",
			}
			outputs[i], _ = b.command("php", append(args, flags...)...).CombinedOutput()
		})
	}
	running.Wait()
	t := readTally(string(slices.Concat(outputs...)))
	expect("handled by Symfony", t.Handled, n)
	b.expectRows(queue, 0)
	return float64(n) / t.Seconds
}

// consume returns the rate at which msgctl does n messages, its start-up included.
func (b *bench) consume(queue string, n int, flags ...string) (float64, tally) {
	start := time.Now()
	out := b.exec(b.tools.Msgctl, append([]string{"consume", queue, "--until-empty", "-q"}, flags...)...)
	return float64(n) / time.Since(start).Seconds(), readTally(out)
}

// drain has the no-op worker handle all the n messages of async. The flags may name another worker.
func (b *bench) drain(n int, flags ...string) float64 {
	rate, t := b.consume("async", n, append([]string{"--worker=php worker.php"}, flags...)...)
	expect("handled", t.Handled, n)
	expect("the sum of their numbers", t.Sum, n*(n+1)/2)
	b.expectRows("async", 0)
	return rate
}
