<?php

declare(strict_types=1);

namespace App\Trial;

/** Its handlers do what it says. */
final class Job
{
    public function __construct(public string $do)
    {
    }
}
