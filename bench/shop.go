package main

import (
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// shopFiles give the example application the transport "async", and in place of its
// own handlers one for peer.php's message that only counts.
var shopFiles = map[string]string{
	"config/packages/bench.yaml": `framework: {messenger: {transports: {async: 'doctrine://default?queue_name=async'}}}`,
	"config/services_prod.yaml":  `services: {App\Count: {tags: [messenger.message_handler]}}`,
	"src/Message/OrderPlaced.php": `<?php namespace App\Message;
final class OrderPlaced { public int $n; public string $customerId; public int $totalInCents; public string $padding; }`,
	"src/Count.php": `<?php namespace App;
final class Count {
    private int $n = 0;
    public function __invoke(Message\OrderPlaced $order): void { ++$this->n; }
    public function __destruct() { fwrite(STDERR, json_encode(['handled' => $this->n])."\n"); }
}`,
}

// bridge has both sides boot a copy of the example application, and reset its services after each message.
func (b *bench) bridge() {
	const n = many / 5
	shop := *b
	shop.dir = filepath.Join(b.tools.Dir, "shop")
	check(os.CopyFS(shop.dir, os.DirFS("examples/shop")))
	for _, name := range []string{"GrantPoints.php", "WriteToCustomer.php"} {
		check(os.Remove(filepath.Join(shop.dir, "src/Handler", name)))
	}
	for name, content := range shopFiles {
		shop.write(name, content)
	}
	shop.exec(b.tools.Msgctl, "setup-bridge")
	shop.exec("php", "bin/console", "cache:clear")
	f := b.compare("The example application's no-op handler", "messages/s",
		side{"messenger:consume", func() float64 {
			b.prepare("async", few)
			start := time.Now()
			expect("handled", readTally(shop.exec("php", "bin/console", "messenger:consume", "async", fmt.Sprint("--limit=", few))).Handled, few)
			return few / time.Since(start).Seconds()
		}},
		side{"msgctl, through the bridge", func() float64 {
			b.prepare("async", n)
			rate, t := shop.consume("async", n)
			expect("handled", t.Handled, n)
			b.expectRows("async", 0)
			return rate
		}})
	fmt.Printf("  => %-41s %8.2f\n", "over messenger:consume", ratio(f[1], f[0]))
	b.draw("A Symfony application", f...)
}
