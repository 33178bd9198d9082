<?php

declare(strict_types=1);

namespace App\Message;

final class OrderPlaced
{
    public function __construct(public readonly int $orderId, public readonly string $customer, public readonly int $cents)
    {
    }
}
