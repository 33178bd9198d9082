<?php

declare(strict_types=1);

// Calls the inserting handler so many times, with neither a queue nor Symfony.

require dirname(__DIR__).'/autoload.php';

$insert = new App\Bench\Insert((new App\Database(getenv('DATABASE_URL')))->getConnection());
$order = new App\Message\OrderPlaced();
for ($order->n = 1; $order->n <= (int) $argv[1]; ++$order->n) {
    $insert($order);
}
