<?php

declare(strict_types=1);

namespace App\Message;

/** As peer.php sends it. */
final class OrderPlaced
{
    public int $n;
    public string $customerId;
    public int $totalInCents;
    public string $padding;
}
