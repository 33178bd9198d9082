package main

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"msgctl/internal/testenv"
)

// bestConcurrency is for two cores.
const bestConcurrency = "--concurrency=4"

func (b *bench) symfonySides(queue string, after func(), flags ...string) (sides []side) {
	for i, name := range []string{"Symfony, one process", "Symfony, two processes"} {
		sides = append(sides, side{name, func() float64 {
			b.prepare(queue, few)
			defer after()
			return b.symfony(i+1, queue, flags...)
		}})
	}
	return sides
}

func (b *bench) workers() {
	river := filepath.Join(b.dir, "riverbench")
	if out, err := exec.Command("go", "build", "-C", "bench/riverbench", "-o", river).CombinedOutput(); err != nil {
		check(fmt.Errorf("build riverbench: %w: %s", err, out))
	}
	pooler := must(b.server.StartPgBouncer())
	defer pooler.Close()
	ours := func(flags ...string) func() float64 {
		return func() float64 {
			b.prepare("async", many)
			return b.drain(many, flags...)
		}
	}
	f := b.compare("A no-op handler", "messages/s", append(b.symfonySides("async", func() {}, "--handler=noop"),
		side{"River, 2,000 goroutines", func() float64 {
			b.prepare("async", 1)
			words := strings.Fields(b.exec(river, "-dsn", b.url, "-size", strconv.Itoa(messageSize)))
			return must(strconv.ParseFloat(words[len(words)-1], 64))
		}},
		side{"msgctl, one PHP worker", ours()},
		side{"msgctl, four PHP workers", ours(bestConcurrency)},
		side{"msgctl, four, through PgBouncer", ours(bestConcurrency, "--database-url", testenv.URL(pooler.Port, "postgres"))})...)
	b.target("one worker over one Symfony process", ratio(f[3], f[0]), 15, 40)
	b.target("four over River", ratio(f[4], f[2]), 1, 3)
	b.target("through PgBouncer over direct", ratio(f[5], f[4]), 0.6, 0.85)
	b.draw("A no-op handler", f[:5]...)
}

// idleTransports puts the idle ones first, so that each claim has to look at them all.
func (b *bench) idleTransports() {
	withIdle := "symfony_version: '5.4'\ntransports:\n"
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
	effectsSQL = `CREATE TABLE peer_handled (id bigserial PRIMARY KEY, transport text, class text, n bigint, message_id text, handled_at timestamptz DEFAULT clock_timestamp())`
	insertSQL  = `INSERT INTO peer_handled (transport, class, n, message_id) VALUES (@transport, @type, (@payload->>'n')::bigint, @message_id)`
)

func (b *bench) statements() {
	const n = many / 2
	effects := func(want int) {
		expect("effects", b.number("SELECT count(*) FROM peer_handled"), want)
		expect("different effects", b.number("SELECT count(DISTINCT n) FROM peer_handled"), want)
	}
	f := b.compare("An inserting handler", "messages/s", append(b.symfonySides("recorded", func() { effects(few) }, "--handler=insert"),
		side{"msgctl, sql with an inbox", func() float64 {
			b.prepare("recorded", n)
			b.sql(effectsSQL)
			rate, _ := b.consume("recorded", n, "--sql", insertSQL)
			effects(n)
			expect("entries", b.number("SELECT count(*) FROM messenger_inbox"), n)
			return rate
		}})...)
	b.target("over one Symfony process", ratio(f[2], f[0]), 20, 50)
	b.draw("An inserting handler", f...)
}
