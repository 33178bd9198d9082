<?php

declare(strict_types=1);

namespace App\Trial;

use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Retry\RetryStrategyInterface;
use Symfony\Component\Messenger\Stamp\RedeliveryStamp;

final class OneRetry implements RetryStrategyInterface
{
    public function isRetryable(Envelope $message, ?\Throwable $throwable = null): bool
    {
        return RedeliveryStamp::getRetryCountFromEnvelope($message) < 1;
    }

    public function getWaitingTime(Envelope $message, ?\Throwable $throwable = null): int
    {
        return 0;
    }
}
