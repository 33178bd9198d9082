<?php

declare(strict_types=1);

namespace App\Bench;

use App\Message\OrderPlaced;
use Doctrine\DBAL\Connection;

final class Insert
{
    public function __construct(private Connection $db)
    {
    }

    public function __invoke(OrderPlaced $order): void
    {
        $this->db->insert('peer_handled', ['n' => $order->n]);
    }
}
