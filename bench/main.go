// Command bench compares the built binary with a real Symfony worker, in one run
// on one server with fsync on. See docs/performance.md.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/testenv"
)

const (
	rounds = 3
	// Each side gets a backlog that takes it some seconds.
	symfonyMessages, msgctlMessages = 2_000, 50_000
)

const settings = `
transports:
  outbox: doctrine://default?queue_name=outbox
  async: {dsn: 'doctrine://default?queue_name=async', outbox: outbox}
`

// The worker decodes every record, and says at the end how many it saw.
const worker = `<?php
$out = fopen('php://fd/3', 'w');
for ($n = 0; false !== $line = fgets(STDIN); ++$n) {
    fwrite($out, json_encode(['id' => json_decode($line)->id, 'result' => 'ack'])."\n");
}
fwrite(STDERR, json_encode(['handled' => $n])."\n");
`

// multiplySQL numbers copies of the one message that Symfony has written.
const multiplySQL = `
INSERT INTO messenger_messages (body, headers, queue_name, created_at, available_at)
SELECT replace(body, '"n\";i:1;', '"n\";i:' || n || ';'), headers, queue_name, created_at, available_at
FROM messenger_messages, generate_series(2, $1) n`

type bench struct {
	tools *testenv.Tools
	url   string
	dir   string // where commands run
	conn  *pgx.Conn
}

// work is one job, as each side does it.
type work struct {
	name, queue     string
	send            []string
	symfony, msgctl []string
	relays          bool
	inShop          bool // both sides run the example application
}

func main() {
	if err := run(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	tools, err := testenv.BuildTools()
	if err != nil {
		return err
	}
	defer tools.Close()
	server, err := testenv.StartPostgres("fsync=on", "shared_buffers=512MB", "max_wal_size=4GB")
	if err != nil {
		return err
	}
	defer server.Close()
	b := &bench{tools: tools, url: server.URL("postgres"), dir: tools.Dir}
	if b.conn, err = pgx.Connect(ctx, b.url); err != nil {
		return err
	}
	for name, content := range map[string]string{"msgctl.yaml": settings, "worker.php": worker} {
		if err := os.WriteFile(filepath.Join(tools.Dir, name), []byte(content), 0o600); err != nil {
			return err
		}
	}
	if _, err := b.exec(tools.Msgctl, "setup-transports"); err != nil {
		return err
	}

	fmt.Printf("%-14s %24s %24s %6s\n", "messages/s", "Symfony (range)", "msgctl (range)", "ratio")
	for _, w := range []work{
		{name: "no-op handler", queue: "async", symfony: []string{"--handler=noop"}, msgctl: []string{"--worker", "php worker.php"}},
		{name: "relay", queue: "outbox", send: []string{"--outbox=async"}, symfony: []string{"--handler=relay"}, relays: true},
		{name: "bridge", queue: "async", inShop: true},
	} {
		var theirs, ours []float64
		symfony := slices.Concat([]string{tools.Peer, "consume", w.queue, "--until-empty", "--sleep=0"}, w.symfony)
		if w.inShop {
			if err := b.enterShop(); err != nil {
				return err
			}
			symfony = []string{"bin/console", "messenger:consume", w.queue, fmt.Sprint("--limit=", symfonyMessages)}
		}
		for range rounds {
			a, errA := b.measure(ctx, w, symfonyMessages, "php", symfony)
			c, errC := b.measure(ctx, w, msgctlMessages, tools.Msgctl, slices.Concat([]string{"consume", w.queue, "--until-empty", "--failure-limit=1", "-q"}, w.msgctl))
			if err := errors.Join(errA, errC); err != nil {
				return fmt.Errorf("%s: %w", w.name, err)
			}
			theirs, ours = append(theirs, a), append(ours, c)
		}
		slices.Sort(theirs)
		slices.Sort(ours)
		fmt.Printf("%-14s %24s %24s %5.1fx\n", w.name, spread(theirs), spread(ours), ours[rounds/2]/theirs[rounds/2])
	}
	return nil
}

func spread(sorted []float64) string {
	return fmt.Sprintf("%.0f (%.0f-%.0f)", sorted[rounds/2], sorted[0], sorted[rounds-1])
}

// measure drains a fresh backlog, checks that every message arrived, and returns
// the rate. peer.php's own figure leaves out its start-up; the others include it.
func (b *bench) measure(ctx context.Context, w work, n int, program string, args []string) (float64, error) {
	if _, err := b.conn.Exec(ctx, "TRUNCATE messenger_messages"); err != nil {
		return 0, err
	}
	if _, err := b.exec("php", slices.Concat([]string{b.tools.Peer, "send", w.queue}, w.send)...); err != nil {
		return 0, err
	}
	if _, err := b.conn.Exec(ctx, multiplySQL, n); err != nil {
		return 0, err
	}
	if _, err := b.conn.Exec(ctx, "ANALYZE messenger_messages; CHECKPOINT"); err != nil {
		return 0, err
	}

	start := time.Now()
	out, err := b.exec(program, args...)
	if err != nil {
		return 0, err
	}
	said := struct {
		Handled int
		Seconds float64
	}{Seconds: time.Since(start).Seconds()}
	if out != "" {
		if err := json.Unmarshal([]byte(out[strings.LastIndexByte(out, '\n')+1:]), &said); err != nil {
			return 0, fmt.Errorf("unexpected output %.1000q", out)
		}
	}

	var rows, arrived int
	err = b.conn.QueryRow(ctx, `SELECT count(*), count(DISTINCT md5(body)) FILTER (WHERE queue_name = 'async' AND body NOT LIKE '%OutboxStamp%') FROM messenger_messages`).Scan(&rows, &arrived)
	if err == nil && (w.relays && (rows != n || arrived != n) || !w.relays && (rows != 0 || said.Handled != n)) {
		err = fmt.Errorf("of %d messages, %s handled %d and left %d rows", n, program, said.Handled, rows)
	}
	return float64(n) / said.Seconds, err
}

func (b *bench) exec(program string, args ...string) (string, error) {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = b.dir, append(os.Environ(), "DATABASE_URL="+b.url)
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", cmd, err, out)
	}
	return strings.TrimSpace(string(out)), nil
}
