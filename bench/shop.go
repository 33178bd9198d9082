package main

import (
	"os"
	"path/filepath"
)

// shopFiles give the example application the transport "async", and in place of its
// own handlers one for peer.php's message that only counts.
var shopFiles = map[string]string{
	"config/packages/bench.yaml": `framework: {messenger: {reset_on_message: true, transports: {async: 'doctrine://default?queue_name=async'}}}`,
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

// enterShop has later commands run in a copy of the example application, with the bridge.
func (b *bench) enterShop() error {
	b.dir = filepath.Join(b.tools.Dir, "shop")
	if err := os.CopyFS(b.dir, os.DirFS("examples/shop")); err != nil {
		return err
	}
	for _, name := range []string{"GrantPoints.php", "WriteToCustomer.php"} {
		if err := os.Remove(filepath.Join(b.dir, "src/Handler", name)); err != nil {
			return err
		}
	}
	for name, content := range shopFiles {
		if err := os.WriteFile(filepath.Join(b.dir, name), []byte(content), 0o600); err != nil {
			return err
		}
	}
	if _, err := b.exec(b.tools.Msgctl, "setup-bridge"); err != nil {
		return err
	}
	_, err := b.exec("php", "bin/console", "cache:clear")
	return err
}
