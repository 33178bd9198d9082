package main

import (
	"fmt"
	"os"
	"path/filepath"

	"msgctl/internal/testenv"
)

const shopServices = `
services:
  App\Bench\Memory: {tags: [messenger.transport_factory]}
  App\Bench\%s: {autowire: true, tags: [messenger.message_handler]}
`

// shop returns a bench that works in a copy of the example application, where one class of bench/shop handles peer.php's message.
func (b *bench) shop(handler string) *bench {
	shop := *b
	shop.dir = must(os.MkdirTemp(b.tools.Dir, "shop"))
	check(os.CopyFS(shop.dir, os.DirFS("examples/shop")))
	for _, name := range []string{"Handler/GrantPoints.php", "Handler/WriteToCustomer.php", "Message/OrderPlaced.php"} {
		check(os.Remove(filepath.Join(shop.dir, "src", name)))
	}
	check(os.CopyFS(shop.dir, os.DirFS("bench/shop")))
	shop.write("config/services_prod.yaml", fmt.Sprintf(shopServices, handler))
	b.prepare("async", 1)
	shop.write("body", b.firstBody())
	shop.exec(b.tools.Msgctl, "setup-bridge")
	shop.console("cache:clear")
	return &shop
}

func (b *bench) console(args ...string) string {
	return b.exec(testenv.Symfony81.Program("php"), append([]string{"bin/console"}, args...)...)
}

// Where shopSides has each side.
const (
	byDefault = iota
	fetching
	bridged
	fromMemory
)

// shopSides run an application's handler in one process. All of them boot the application, and reset its services after each message.
// n is how many messages take the fastest of them some seconds.
func (b *bench) shopSides(shop *bench, n int, handled func(out string, n int)) []side {
	timed := func(name string, queued, n int, run func(limit string) string) side {
		return side{name, func() float64 {
			b.prepare("async", queued)
			b.sql(effectsSQL)
			var out string
			took := milliseconds(func() { out = run(fmt.Sprint("--limit=", n)) })
			handled(out, n)
			b.expectRows("async", 0)
			return float64(n) * 1000 / took
		}}
	}
	return []side{
		byDefault: timed("messenger:consume", few, few, func(limit string) string { return shop.console("messenger:consume", "async", limit) }),
		fetching: timed("messenger:consume "+fetchSize, min(n/2, 15_000), min(n/2, 15_000),
			func(limit string) string { return shop.console("messenger:consume", "async", fetchSize, limit) }),
		bridged: timed("msgctl, through the bridge",
			n, n, func(string) string { return shop.exec(b.tools.Msgctl, "consume", "async", "--until-empty", "-q") }),
		fromMemory: timed("Limit: Symfony's Worker fed from memory",
			0, n, func(limit string) string { return shop.console("messenger:consume", "memory", limit) }),
	}
}

func (b *bench) bridge() {
	f := b.compare("An application's no-op handler", "messages/s", b.shopSides(b.shop("Count"), 60_000, func(out string, n int) {
		expect("handled", readTally(out).Handled, n)
	})...)
	b.target("over "+fetchSize, ratio(f[bridged], f[fetching]), 1.7, 4)
	b.beyondReach("the same", ratio(f[bridged], f[fetching]), 2)
	b.draw("A Symfony handler that does nothing", f[:fromMemory]...)

	const n = 10_000
	effects := func(_ string, n int) { b.expectEffects(n) }
	shop := b.shop("Insert")
	f = b.compare("An application's handler that inserts a row",
		"messages/s", append(b.shopSides(shop, n, effects), side{"Limit: PHP inserting in a loop", func() float64 {
			b.reset()
			b.sql(effectsSQL + "; CHECKPOINT")
			defer b.expectEffects(n)
			return n * 1000 / milliseconds(func() { shop.exec("php", "bin/insert.php", fmt.Sprint(n)) })
		}})...)
	b.beyondReach("over the loop", ratio(f[bridged], f[fromMemory+1]), 0.9)
	b.report("over "+fetchSize, ratio(f[bridged], f[fetching]))
	b.draw("A Symfony handler that inserts a row", f[:fromMemory]...)
}

// orm gives only msgctl the work of an inbox, since Symfony 8.1 has none.
func (b *bench) orm() {
	const n = 5000
	shop := b.shop("Persist")
	sides := b.shopSides(shop, n, func(_ string, n int) { b.expectEffects(n) })
	f := b.compare("An application's handler that saves an entity through the ORM",
		"messages/s", append(sides, side{"msgctl, with an inbox", func() float64 {
			shop.write("msgctl.yaml", "transports: {async: {inbox: true}}")
			defer shop.write("msgctl.yaml", "")
			rate := sides[bridged].measure()
			expect("entries", b.number("SELECT count(*) FROM messenger_inbox"), n)
			return rate
		}})...)
	b.report("over "+fetchSize, ratio(f[bridged], f[fetching]))
	b.target("with an inbox, over "+fetchSize, ratio(f[fromMemory+1], f[fetching]), 0.65, 1)
	b.beyondReach("the same", ratio(f[fromMemory+1], f[fetching]), 0.75)
	b.draw("A Symfony handler that saves an entity", f[byDefault], f[fetching], f[bridged], f[fromMemory+1])
}

func (b *bench) batches() {
	sides := b.shopSides(b.shop("InsertBatch"), 20_000, func(_ string, n int) { b.expectEffects(n) })
	f := b.compare("An application's batch handler that inserts 50 rows at once", "messages/s", sides[fetching:]...)
	b.target("over "+fetchSize, ratio(f[1], f[0]), 1, 2)
}
