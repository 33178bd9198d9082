package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const keptFields = "history: {fields: [n]}"

// addEntriesSQL adds the entries $1 to $2, each of the age $3.
const addEntriesSQL = `
INSERT INTO msgctl.history SELECT now() - $3::interval, 1, 0.01, 1, 'async', md5(n::text),
  'App\Message\OrderPlaced', 'handled', 'host:1', '', '', '', '', jsonb_build_object('n', n::text)
FROM generate_series($1::int, $2::int) n`

func (b *bench) history() {
	defer b.write("msgctl.yaml", settings)
	handle := func(async string, expired int) func() float64 {
		return func() float64 {
			b.startKeyed(async, "")
			b.sql("TRUNCATE msgctl.history")
			b.sql(addEntriesSQL, 1, expired, 15*24*time.Hour)
			b.addKeyed(many, "c", 1000)
			b.sql("ANALYZE messenger_messages; CHECKPOINT")
			rate := b.drain(many)
			if async != "" {
				expect("entries, with the expired ones pruned", b.number("SELECT count(*) FROM msgctl.history"), many)
			}
			return rate
		}
	}
	f := b.compare("One no-op worker", "messages/s", side{"without history", handle("", 0)}, side{
		"with history and one field", handle(keptFields, 0),
	},
		side{"and pruning as many entries as it adds", handle(keptFields, many)})
	b.target("with history over without", ratio(f[1], f[0]), 0.75, 0.9)
}

func (b *bench) find() {
	defer b.write("msgctl.yaml", settings)
	b.startKeyed(keptFields, "")
	b.sql("TRUNCATE msgctl.history")
	defer b.sql("TRUNCATE msgctl.history")
	var figures []figure
	for _, size := range [][2]int{{1, million / 2}, {million/2 + 1, 5 * million}} {
		b.sql(addEntriesSQL, size[0], size[1], time.Hour)
		b.sql("ANALYZE msgctl.history; CHECKPOINT")
		n := 0
		figures = append(figures, b.compare("Finding a message by a field, start-up included",
			"ms", side{fmt.Sprint("among ", size[1], " entries"), func() float64 {
				const searches = 20
				return milliseconds(func() {
					for range searches {
						n = (n + 104_729) % size[1]
						expect("entries found", strings.Count(b.exec(b.tools.Msgctl, "find", fmt.Sprint("n=", n), "--format=json"), `"outcome"`), 1)
					}
				}) / searches
			}})...)
	}
	b.target("the large over the small", ratio(figures[1], figures[0]), 2, 1.2)
}

func (b *bench) export() {
	file := must(os.Create(filepath.Join(b.dir, "export.jsonl")))
	defer func() { check(os.Remove(file.Name())) }()
	run := func(args ...string) {
		must(file.Seek(0, 0))
		cmd := b.command(b.tools.Msgctl, args...)
		cmd.Stdin = file
		if args[0] == "export" {
			cmd.Stdin, cmd.Stdout = nil, file
		}
		var peak float64
		took := milliseconds(func() { peak = runForPeak(cmd) })
		b.target(fmt.Sprintf("%s in %.0f s: peak MB", args[0], took/1000), peak, 100, 64)
	}
	fmt.Println("\n1,000,000 messages to a file and back")
	b.prepare("async", million)
	run("export", "async")
	b.sql("TRUNCATE messenger_messages")
	run("import", "--force")
	b.expectRows("async", million)
}
