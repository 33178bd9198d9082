<?php

// Written by msgctl setup-bridge, which overwrites any change.

declare(strict_types=1);

namespace Msgctl;

use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Event\WorkerMessageFailedEvent;
use Symfony\Component\Messenger\Event\WorkerMessageReceivedEvent;

/**
 * What Symfony's worker has said and done about one message.
 *
 * The receiver's ack() alone means nothing: 6.4 and later also call it for a message that will be retried.
 */
final class Attempt
{
    public ?WorkerMessageReceivedEvent $received = null;
    public bool $handled = false;
    public ?WorkerMessageFailedEvent $failed = null;
    /** @var list<'ack'|'reject'> the calls of the receiver */
    public array $calls = [];
    /** @var array{'retry'|'fail', Envelope}|null what the retry listener or the failure listener sent */
    public ?array $sent = null;

    public function __construct(public Envelope $envelope)
    {
    }

    /** Only then may the message be deleted. */
    public function succeeded(): bool
    {
        return $this->handled && ['ack'] === $this->calls && null === $this->failed && null === $this->sent;
    }

    public function wasVetoed(): bool
    {
        return false === $this->received?->shouldHandle() && !$this->handled && null === $this->failed;
    }
}
