package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

const largeServices = `
services:
  App\Bench\Memory: {tags: [messenger.transport_factory]}
  App\Large\: {resource: ../src/Large/, tags: [large]}
  App\Bench\Call: {arguments: [!tagged_iterator large], tags: [messenger.message_handler]}
`

// method is about the size of one in an ordinary service. Its numbers keep any two from being the same.
const method = `
    /** Works out figure %[2]d of service %[1]d. */
    public function figure%[2]d(array $rows, string $label = 'service %[1]d, figure %[2]d'): array
    {
        $result = ['label' => $label, 'total' => %[1]d, 'skipped' => []];
        foreach ($rows as $key => $row) {
            if (!isset($row['amount']) || $row['amount'] < %[2]d) {
                $result['skipped'][] = sprintf('Row %%s is too small for figure %[1]d.%[2]d.', $key);
                continue;
            }
            $result['total'] += round($row['amount'] * ($row['rate'] ?? 1.%[2]d), 2);
        }

        return $result;
    }
`

// largeShop is the shop with 1,500 more services, all of which its handler loads.
func (b *bench) largeShop() *bench {
	const services, methods = 1500, 8
	shop := b.shop("Call")
	check(os.Mkdir(filepath.Join(shop.dir, "src/Large"), 0o700))
	for n := range services {
		var class strings.Builder
		fmt.Fprintf(&class, "<?php\n\nnamespace App\\Large;\n\nfinal class Service%d\n{", n)
		for m := range methods {
			fmt.Fprintf(&class, method, n, m)
		}
		shop.write(fmt.Sprintf("src/Large/Service%d.php", n), class.String()+"}\n")
	}
	shop.write("config/services_prod.yaml", largeServices)
	check(os.RemoveAll(filepath.Join(shop.dir, "var")))
	shop.console("cache:warmup")
	return shop
}
