package main

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"msgctl/internal/testenv"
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

// batchHandler takes the place of src/Count.php. It writes each batch of 50 with one statement.
const batchHandler = `<?php namespace App;
use Symfony\Component\Messenger\Handler\{Acknowledger, BatchHandlerInterface, BatchHandlerTrait};
final class Count implements BatchHandlerInterface {
    use BatchHandlerTrait;
    public function __construct(private \Doctrine\DBAL\Connection $db) {}
    public function __invoke(Message\OrderPlaced $order, ?Acknowledger $ack = null): mixed { return $this->handle($order, $ack); }
    private function getBatchSize(): int { return 50; }
    private function process(array $jobs): void {
        $this->db->executeStatement('INSERT INTO peer_handled (n) VALUES '.implode(',', array_map(fn ($job) => "({$job[0]->n})", $jobs)));
        foreach ($jobs as [, $ack]) { $ack->ack(); }
    }
}`

// shop returns a bench that works in a copy of the example application, with more files in the place of shopFiles.
func (b *bench) shop(stack testenv.Stack, more map[string]string) *bench {
	shop := *b
	shop.dir, shop.symfonyStack = must(os.MkdirTemp(b.tools.Dir, "shop")), stack
	check(os.CopyFS(shop.dir, os.DirFS("examples/shop")))
	for _, name := range []string{"GrantPoints.php", "WriteToCustomer.php"} {
		check(os.Remove(filepath.Join(shop.dir, "src/Handler", name)))
	}
	for _, files := range []map[string]string{shopFiles, more} {
		for name, content := range files {
			shop.write(name, content)
		}
	}
	shop.exec(b.tools.Msgctl, "setup-bridge")
	shop.console("cache:clear")
	return &shop
}

func (b *bench) console(args ...string) string {
	return b.exec(b.symfonyStack.Program("php"), append([]string{"bin/console"}, args...)...)
}

// bridge has both sides boot the application, and reset its services after each message.
func (b *bench) bridge() {
	const n = many / 5
	shop := b.shop(testenv.Symfony, nil)
	f := b.compare("The example application's no-op handler", "messages/s",
		side{"messenger:consume", func() float64 {
			b.prepare("async", few)
			start := time.Now()
			expect("handled", readTally(shop.console("messenger:consume", "async", fmt.Sprint("--limit=", few))).Handled, few)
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

// batches runs on the newest Symfony, whose worker can fetch many messages at once.
func (b *bench) batches() {
	const n = many / 10
	shop := b.shop(testenv.Symfony81, map[string]string{"src/Count.php": batchHandler, "config/services_prod.yaml": `services: {App\Count: {autowire: true, tags: [messenger.message_handler]}}`})
	timed := func(run func()) func() float64 {
		return func() float64 {
			b.prepare("async", n)
			b.sql(effectsSQL)
			start := time.Now()
			run()
			rate := n / time.Since(start).Seconds()
			expect("different effects", b.number("SELECT count(DISTINCT n) FROM peer_handled"), n)
			b.expectRows("async", 0)
			return rate
		}
	}
	f := b.compare("A batch handler that inserts 50 rows at once, on Symfony 8.1", "messages/s",
		side{"messenger:consume --fetch-size=100", timed(func() { shop.console("messenger:consume", "async", "--fetch-size=100", fmt.Sprint("--limit=", n)) })},
		side{"msgctl, through the bridge", timed(func() { shop.consume("async", n) })})
	b.target("over messenger:consume", ratio(f[1], f[0]), 1, 2)
}
