<?php

// Written by msgctl setup-bridge, which overwrites any change.

declare(strict_types=1);

namespace Msgctl;

use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Event\WorkerMessageFailedEvent;
use Symfony\Component\Messenger\Event\WorkerMessageReceivedEvent;
use Symfony\Component\Messenger\Stamp\HandledStamp;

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

    /** A batch handler has taken it, and will say later what became of it. */
    public bool $deferred = false;
    public ?string $batchHandler = null;
    /** @var 'ack'|'nack'|null what that handler has said */
    public ?string $verdict = null;
    public bool $judgedInTransaction = false;
    public bool $undone = false;
    /** It filled a batch, which then threw or was rolled back. Any message of that batch may be the cause. */
    public bool $endedBatch = false;

    /** @param array<string, mixed> $record as it came from msgctl */
    public function __construct(public Envelope $envelope, public array $record, public int $number)
    {
    }

    /** Only then may the message be deleted. */
    public function succeeded(): bool
    {
        return $this->handled && ['ack'] === $this->calls && null === $this->failed && null === $this->sent;
    }

    /** When a flush throws, Symfony fails the batch's last message once more, with a stamp on which its retry would skip the handler. */
    public function failedAsHandled(): bool
    {
        $stamps = $this->failed?->getEnvelope()->all(HandledStamp::class) ?? [];

        return \in_array($this->batchHandler, array_map(static fn (HandledStamp $stamp): string => $stamp->getHandlerName(), $stamps), true);
    }

    public function isSettled(): bool
    {
        return $this->handled || null !== $this->failed;
    }

    public function wasVetoed(): bool
    {
        return false === $this->received?->shouldHandle() && !$this->isSettled();
    }
}
