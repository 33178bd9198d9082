<?php

declare(strict_types=1);

namespace App\Handler;

use App\Message\OrderPlaced;
use Doctrine\DBAL\Connection;
use Symfony\Component\Messenger\Attribute\AsMessageHandler;

#[AsMessageHandler]
final class GrantPoints
{
    public function __construct(private Connection $db)
    {
    }

    public function __invoke(OrderPlaced $order): void
    {
        // A message can arrive twice, so a repeat must change nothing.
        $this->db->executeStatement('INSERT INTO points VALUES (?, ?) ON CONFLICT DO NOTHING', [$order->orderId, intdiv($order->cents, 100)]);
    }
}
