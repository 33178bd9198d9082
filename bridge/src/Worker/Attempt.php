<?php

declare(strict_types=1);

namespace Msgctl\Worker;

use Msgctl\Protocol\Record;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Event\WorkerMessageReceivedEvent;
use Symfony\Component\Messenger\Stamp\HandledStamp;

/**
 * What Symfony's worker and the application's listeners have said and done about one message.
 *
 * The receiver's ack() alone means nothing: 6.4 and later also call it for a message that will be retried, where 5.4 calls reject().
 * A failure dispatches WorkerMessageFailedEvent on every version, and a message that a listener vetoes gets neither call.
 */
final class Attempt
{
    public ?WorkerMessageReceivedEvent $receivedEvent = null;
    public bool $handled = false;
    public ?Failure $failure = null;
    /** @var list<'ack'|'reject'> the calls of the receiver */
    public array $calls = [];
    /** A failure undoes the handlers that have succeeded: their transaction is rolled back, or their follow-ups are thrown away. */
    public bool $isAllOrNothing = false;

    /** A batch handler has taken it, and will say later what became of it. */
    public bool $deferred = false;
    public ?string $batchHandler = null;
    /** @var 'ack'|'nack'|null what that handler has said */
    public ?string $verdict = null;
    public bool $judgedInTransaction = false;
    public bool $undone = false;
    /** It filled a batch, which then threw or was rolled back. Any message of that batch may be the cause. */
    public bool $endedBatch = false;

    /**
     * @param Envelope $decoded  as it is stored
     * @param Envelope $received the same with the receiver's stamps
     */
    public function __construct(public int $number, public Record $record, public Envelope $decoded, public Envelope $received)
    {
    }

    /** Only then may the message be deleted as handled. */
    public function succeeded(): bool
    {
        return $this->handled && ['ack'] === $this->calls && null === $this->failure;
    }

    public function isSettled(): bool
    {
        return $this->handled || null !== $this->failure;
    }

    public function wasVetoed(): bool
    {
        return false === $this->receivedEvent?->shouldHandle() && !$this->isSettled();
    }

    /** Takes the stamps of undone handlers off the envelope of a failure, or its next run would skip those handlers. */
    public function withoutUndoneWork(Envelope $failed): Envelope
    {
        if (!$this->isAllOrNothing) {
            return $failed;
        }
        $earlier = \array_slice($this->decoded->all(HandledStamp::class), 0, \count($failed->all(HandledStamp::class)));

        return $failed->withoutAll(HandledStamp::class)->with(...$earlier);
    }

    /** When a flush throws, Symfony fails the batch's last message once more, with a stamp on which its retry would skip the handler. */
    public function isStampedAsBatched(Envelope $failed): bool
    {
        $names = array_map(static fn (HandledStamp $stamp): string => $stamp->getHandlerName(), $failed->all(HandledStamp::class));

        return \in_array($this->batchHandler, $names, true);
    }
}
