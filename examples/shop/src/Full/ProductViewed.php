<?php

declare(strict_types=1);

namespace App\Full;

final class ProductViewed
{
    public function __construct(public readonly int $productId)
    {
    }
}
