<?php

declare(strict_types=1);

namespace Msgctl\Worker;

use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Transport\Sender\SenderInterface;

/** Keeps a retry or a failure back, so that msgctl can write it in the transaction that deletes the original. */
final class CapturingSender implements SenderInterface
{
    public function __construct(private Failure $failure, private bool $isRetry)
    {
    }

    public function send(Envelope $envelope): Envelope
    {
        if ($this->isRetry) {
            $this->failure->retry = $envelope;
        } else {
            $this->failure->final = $envelope;
        }

        return $envelope;
    }
}
