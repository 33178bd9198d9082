<?php

declare(strict_types=1);

namespace App\Bench;

use App\Message\OrderPlaced;

final class Count
{
    private int $handled = 0;

    public function __invoke(OrderPlaced $order): void
    {
        ++$this->handled;
    }

    public function __destruct()
    {
        fwrite(\STDERR, json_encode(['handled' => $this->handled])."\n");
    }
}
