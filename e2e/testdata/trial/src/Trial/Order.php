<?php

declare(strict_types=1);

namespace App\Trial;

/** The message of the suite that every kind of handler passes. */
final class Order
{
    public function __construct(public string $do, public string $text = '')
    {
    }
}
