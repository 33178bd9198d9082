<?php

declare(strict_types=1);

namespace Msgctl;

use Symfony\Component\Messenger\Exception\RecoverableMessageHandlingException;

/**
 * A handler throws this when a service that it needs is down. The message waits, and keeps all its retries.
 * Symfony's own worker retries it without limit too.
 */
final class Unavailable extends RecoverableMessageHandlingException
{
    /** @param int|null $retryDelay in milliseconds */
    public function __construct(string $message = '', int $code = 0, ?\Throwable $previous = null, private ?int $retryDelay = null)
    {
        parent::__construct($message, $code, $previous);
    }

    public function getRetryDelay(): ?int
    {
        return $this->retryDelay;
    }
}
