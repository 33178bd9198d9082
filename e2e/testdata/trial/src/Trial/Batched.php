<?php

declare(strict_types=1);

namespace App\Trial;

final class Batched
{
    public function __construct(public string $do)
    {
    }
}
