<?php

declare(strict_types=1);

namespace App\Priority;

use Symfony\Component\Messenger\Stamp\StampInterface;

/** Chooses a transport at dispatch. From Symfony 6.2, TransportNamesStamp does the same. */
final class PriorityStamp implements StampInterface
{
    public function __construct(public readonly string $transport)
    {
    }
}
