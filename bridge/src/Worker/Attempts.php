<?php

declare(strict_types=1);

namespace Msgctl\Worker;

use Msgctl\Protocol\Encoded;
use Msgctl\Protocol\Record;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Stamp\NoAutoAckStamp;
use Symfony\Component\Messenger\Stamp\StampInterface;
use Symfony\Component\Messenger\Stamp\TransportMessageIdStamp;

/**
 * The messages from msgctl that this process has in hand. In any other process it stays empty.
 */
final class Attempts
{
    /** Of which the listeners are hearing just now. */
    public ?Failure $failure = null;

    private ?Attempt $current = null;
    private int $count = 0;
    /** @var \WeakMap<StampInterface, int> the number of the attempt that got each of the receiver's stamps */
    private \WeakMap $numbers;
    /** @var array<string, true> the classes of those stamps */
    private array $markers = [];

    public function __construct(public Batch $batch)
    {
        $this->numbers = new \WeakMap();
    }

    /** @param non-empty-list<StampInterface> $stamps the receiver's */
    public function begin(Record $record, Envelope $decoded, array $stamps): Attempt
    {
        $received = end($stamps) instanceof TransportMessageIdStamp ? $decoded->withoutAll(TransportMessageIdStamp::class) : $decoded;
        $this->current = new Attempt(++$this->count, $record, $decoded, $received->with(...$stamps));
        $this->numbers[$stamps[0]] = $this->count;
        $this->markers[$stamps[0]::class] = true;

        return $this->current;
    }

    /** The attempt of the record that is yet to be answered. */
    public function current(): ?Attempt
    {
        return $this->current;
    }

    public function end(): void
    {
        $this->current = null;
    }

    /** What is said of a message that has had its reply goes to an attempt that nobody reads, whose number is 0. */
    public function of(Envelope $envelope): Attempt
    {
        $number = $this->numberOf($envelope) ?? $this->current?->number;
        $attempt = $number === $this->current?->number ? $this->current : $this->batch->find($number);

        return $attempt ?? new Attempt(0, new Record('', '', new Encoded('')), $envelope, $envelope);
    }

    /** @return bool whether the current message may stay in a batch, which takes a stamp that tells it from the others */
    public function defer(Envelope $envelope): bool
    {
        $attempt = $this->current;
        $attempt->batchHandler = $envelope->last(NoAutoAckStamp::class)->getHandlerDescriptor()->getName();
        $attempt->deferred = $attempt->record->mayJoinBatch && $attempt->number === $this->numberOf($envelope);

        return $attempt->deferred;
    }

    private function numberOf(Envelope $envelope): ?int
    {
        $number = null;
        foreach ($this->markers as $class => $used) {
            foreach ($envelope->all($class) as $stamp) {
                $number = $this->numbers[$stamp] ?? $number;
            }
        }

        return $number;
    }
}
