package main

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"msgctl/internal/testenv"
)

// bestConcurrency is for two cores.
const bestConcurrency = "--concurrency=4"

// symfonySides drain a queue with Symfony at its default settings and at its best. arrived checks what they have done.
func (b *bench) symfonySides(queue string, arrived func(n int), flags ...string) []side {
	run := func(processes, n int, more ...string) func() float64 {
		return func() float64 {
			b.prepare(queue, n)
			defer arrived(n)
			return b.symfony(processes, n, queue, append(more, flags...)...)
		}
	}
	return []side{{"Symfony", run(1, few)}, {"Symfony " + fetchSize, run(1, 3*few, fetchSize)}, {"Two of those", run(2, 4*few, fetchSize)}}
}

// The bare statements take 1,000 rows at a time, and are planned as msgctl's are.
const (
	pinPlansSQL = `SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off; SET jit = off`
	oldestSQL   = `ctid = ANY(ARRAY(SELECT ctid FROM messenger_messages WHERE queue_name = $1
  AND delivered_at IS NULL ORDER BY available_at LIMIT 1000 FOR UPDATE SKIP LOCKED))`
	claimSQL  = `UPDATE messenger_messages SET delivered_at = now() WHERE ` + oldestSQL + ` RETURNING ctid, body, headers`
	deleteSQL = `DELETE FROM messenger_messages WHERE ctid = ANY($1)`
)

// bare returns the rate at which one connection drains a queue, with a batch for each call.
func (b *bench) bare(queue string, batch func()) float64 {
	b.prepare(queue, many)
	b.sql(pinPlansSQL)
	defer b.expectRows(queue, 0)
	defer b.sql("RESET ALL")
	return many * 1000 / milliseconds(func() {
		for range many / 1000 {
			batch()
		}
	})
}

func (b *bench) claimAndDelete() {
	rows, _ := b.conn.Query(b.ctx, claimSQL, "async")
	b.sql(deleteSQL, must(pgx.CollectRows(rows, func(row pgx.CollectableRow) (place pgtype.TID, err error) {
		err = row.Scan(&place, nil, nil)
		return place, err
	})))
}

func (b *bench) buildRiver() string {
	river := filepath.Join(b.dir, "riverbench")
	if out, err := exec.Command("go", "build", "-C", "bench/riverbench", "-o", river).CombinedOutput(); err != nil {
		check(fmt.Errorf("build riverbench: %w: %s", err, out))
	}
	return river
}

func (b *bench) workers() {
	river := b.buildRiver()
	pooler := must(b.server.StartPgBouncer())
	defer pooler.Close()
	ours := func(flags ...string) func() float64 {
		return func() float64 {
			b.prepare("async", many)
			return b.drain(many, flags...)
		}
	}
	f := b.compare("A no-op handler", "messages/s", append(b.symfonySides("async", func(int) {}, "--handler=noop"),
		side{"River, 2,000 goroutines", func() float64 {
			b.prepare("async", 1)
			words := strings.Fields(b.exec(river, "-dsn", b.url, "-size", strconv.Itoa(messageSize)))
			return must(strconv.ParseFloat(words[len(words)-1], 64))
		}},
		side{"msgctl, one PHP worker", ours()},
		side{"msgctl, four PHP workers", ours(bestConcurrency)},
		side{"msgctl, four, through PgBouncer", ours(bestConcurrency, "--database-url", testenv.URL(pooler.Port, "postgres"))},
		side{"Limit: PostgreSQL's bare claim and delete", func() float64 { return b.bare("async", b.claimAndDelete) }},
		side{"msgctl, four that prefetch", ours(bestConcurrency, prefetching)})...)
	b.report("one worker over "+fetchSize, ratio(f[4], f[1]))
	b.report("four over River", ratio(f[5], f[3]))
	b.beyondReach("four that prefetch over River", ratio(f[8], f[3]), 2)
	b.beyondReach("four that prefetch over the limit", ratio(f[8], f[7]), 0.7)
	b.target("through PgBouncer over direct", ratio(f[6], f[5]), 0.6, 0.85)
	b.draw("A worker that does nothing", f[1], f[3], f[4], f[5], f[8])
}

// idleTransports puts the idle ones first, so that each claim has to look at them all.
func (b *bench) idleTransports() {
	withIdle := "symfony_version: '8.1'\ntransports:\n"
	for n := range 199 {
		withIdle += fmt.Sprintf("  idle%[1]d: doctrine://default?queue_name=idle%[1]d\n", n)
	}
	defer b.write("msgctl.yaml", settings)
	f := b.compare("A no-op handler beside idle transports", "messages/s",
		side{"one transport", func() float64 {
			b.write("msgctl.yaml", settings)
			b.prepare("async", many)
			return b.drain(many)
		}},
		side{"199 idle ones before it", func() float64 {
			b.write("msgctl.yaml", withIdle+"  async: "+tableDSN)
			b.prepare("async", many)
			rate, t := b.consume("idle.*", many, "async", "--worker=php worker.php")
			expect("handled", t.Handled, many)
			return rate
		}})
	b.target("with them over without", ratio(f[1], f[0]), 0.5, 0.9)
}

// The table is the one that peer.php's handler fills.
const (
	effectsSQL = `CREATE TABLE peer_handled (id bigserial PRIMARY KEY, transport text,
  class text, n bigint, message_id text, handled_at timestamptz DEFAULT clock_timestamp())`
	insertSQL = `INSERT INTO peer_handled (transport, class, n, message_id) VALUES (@transport, @type, (@payload->>'n')::bigint, @message_id)`
)

func (b *bench) expectEffects(want int) {
	expect("effects", b.number("SELECT count(*) FROM peer_handled"), want)
	expect("different effects", b.number("SELECT count(DISTINCT n) FROM peer_handled"), want)
}

func (b *bench) statements() {
	const n = many / 2
	f := b.compare("An inserting handler", "messages/s", append(b.symfonySides("recorded", b.expectEffects, "--handler=insert"),
		side{"msgctl, sql with an inbox", func() float64 {
			b.prepare("recorded", n)
			b.sql(effectsSQL)
			rate, _ := b.consume("recorded", n, "--sql", insertSQL)
			b.expectEffects(n)
			expect("entries", b.number("SELECT count(*) FROM messenger_inbox"), n)
			return rate
		}})...)
	b.report("over "+fetchSize, ratio(f[3], f[1]))
}
