<?php

declare(strict_types=1);

namespace App\Trial;

use Symfony\Component\Messenger\Stamp\StampInterface;

/** Carries a trace as the stamps of tracing bundles do. */
final class SpanStamp implements StampInterface
{
    public function __construct(private string $traceParent = '00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01', private string $traceState = 'a=b')
    {
    }
}
