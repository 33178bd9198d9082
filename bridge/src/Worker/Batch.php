<?php

declare(strict_types=1);

namespace Msgctl\Worker;

use Symfony\Component\Messenger\Handler\BatchHandlerInterface;

/**
 * The messages that batch handlers have taken, and of whose outcome msgctl is yet to hear.
 */
final class Batch
{
    /** @var array<int, Attempt> by number */
    private array $held = [];
    /** @var array<int, Attempt> those of them that Symfony's worker has settled */
    private array $settled = [];

    /** @param list<string> $handlers the classes of the application's batch handlers */
    public function __construct(public array $handlers)
    {
    }

    public function isEmpty(): bool
    {
        return [] === $this->held;
    }

    public function add(Attempt $attempt): void
    {
        $this->held[$attempt->number] = $attempt;
    }

    public function find(int $number): ?Attempt
    {
        return $this->held[$number] ?? null;
    }

    public function noteSettled(Attempt $attempt): void
    {
        if (isset($this->held[$attempt->number])) {
            $this->settled[$attempt->number] = $attempt;
        }
    }

    /** @param array<\Throwable> $errors */
    public function mayHaveThrown(array $errors): bool
    {
        foreach ($this->isEmpty() ? [] : $errors as $error) {
            for (; null !== $error; $error = $error->getPrevious()) {
                foreach ($error->getTrace() as $call) {
                    if ('flush' === $call['function'] && is_subclass_of($call['class'] ?? '', BatchHandlerInterface::class)) {
                        return true;
                    }
                }
            }
        }

        return false;
    }

    /** A dispatch that fails may roll back the transaction in which the batch did its work. */
    public function noteFailedDispatch(): void
    {
        foreach ($this->held as $attempt) {
            $attempt->undone = $attempt->undone || $attempt->judgedInTransaction && 'ack' === $attempt->verdict;
        }
    }

    /** After an error in SQL, the work before it is lost, and the work after it fails through no fault of its own. */
    public function noteAbortedTransaction(): void
    {
        foreach ($this->held as $attempt) {
            $attempt->undone = $attempt->undone || $attempt->judgedInTransaction;
        }
    }

    public function hasUndone(): bool
    {
        return $this->held && \in_array(true, array_column($this->held, 'undone'), true);
    }

    public function hasJudgedInTransaction(): bool
    {
        return $this->held && \in_array(true, array_column($this->held, 'judgedInTransaction'), true);
    }

    /** @return array<int, Attempt> those that are settled, or after a flush all */
    public function take(bool $flushed): array
    {
        $taken = $flushed ? $this->held : $this->settled;
        foreach ($taken as $number => $attempt) {
            unset($this->held[$number]);
        }
        $this->settled = [];

        return $taken;
    }
}
