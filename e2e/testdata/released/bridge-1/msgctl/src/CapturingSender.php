<?php

// Written by msgctl setup-bridge, which overwrites any change.

declare(strict_types=1);

namespace Msgctl;

use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Transport\Sender\SenderInterface;

/**
 * Gives a retry or a failure to the bridge. Symfony logs the name of this class, which in an anonymous one holds a NUL byte.
 */
final class CapturingSender implements SenderInterface
{
    public function __construct(private Bridge $bridge, private string $result)
    {
    }

    public function send(Envelope $envelope): Envelope
    {
        $this->bridge->capture($this->result, $envelope);

        return $envelope;
    }
}
