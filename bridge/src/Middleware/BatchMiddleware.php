<?php

declare(strict_types=1);

namespace Msgctl\Middleware;

use Msgctl\Doctrine\Connections;
use Msgctl\Errors;
use Msgctl\Worker\Attempt;
use Msgctl\Worker\Attempts;
use Msgctl\Worker\Launch;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Exception\HandlerFailedException;
use Symfony\Component\Messenger\Middleware\MiddlewareInterface;
use Symfony\Component\Messenger\Middleware\StackInterface;
use Symfony\Component\Messenger\Stamp\AckStamp;
use Symfony\Component\Messenger\Stamp\FlushBatchHandlersStamp;
use Symfony\Component\Messenger\Stamp\HandledStamp;
use Symfony\Component\Messenger\Stamp\NoAutoAckStamp;

/**
 * Lets a message wait in a batch if that is all that is left to do for it. Otherwise its batch handlers have to finish it at once.
 */
final class BatchMiddleware implements MiddlewareInterface
{
    public function __construct(private Launch $launch, private Attempts $attempts, private Connections $connections)
    {
    }

    public function handle(Envelope $envelope, StackInterface $stack): Envelope
    {
        try {
            return $this->callHandlers($envelope, $stack);
        } finally {
            $this->checkTransaction();
        }
    }

    private function callHandlers(Envelope $envelope, StackInterface $stack): Envelope
    {
        if ($this->launch->isPiped() && null !== $envelope->last(FlushBatchHandlersStamp::class)) { // msgctl has done the waiting
            return $stack->next()->handle($envelope->with(new FlushBatchHandlersStamp(true)), $stack);
        }
        $attempt = $this->attempts->current();
        $toWorker = $envelope->last(AckStamp::class);
        if (null === $attempt || null === $toWorker) {
            return $stack->next()->handle($envelope, $stack);
        }

        $given = $envelope->all(AckStamp::class);
        $verdicts = [];
        $deferred = false;
        // Without an AckStamp, a handler's nack() would pass for success.
        $acknowledge = function (Envelope $handled, ?\Throwable $error = null) use (&$verdicts, &$deferred, $attempt, $toWorker): void {
            $verdicts[] = $error;
            if (null === $error || self::isHandlersNack()) {
                $this->noteVerdict($attempt, $error);
            }
            if ($deferred) {
                $toWorker->ack($handled, $error);
            }
        };
        $envelope = $envelope->with(new AckStamp($acknowledge));
        $errors = [];
        try {
            $envelope = $stack->next()->handle($envelope, $stack);
        } catch (HandlerFailedException $e) {
            $envelope = $e->getEnvelope();
            $errors = Errors::wrapped($e);
            if (null === $envelope->last(NoAutoAckStamp::class)) {
                $attempt->endedBatch = null === $attempt->verdict && $this->attempts->batch->mayHaveThrown($errors);

                throw $e;
            }
        }

        $waiting = $envelope->all(NoAutoAckStamp::class);
        if (!$waiting) {
            // The worker keeps this envelope in a cycle, where our stamp would treble the work of PHP's garbage collector.
            return $envelope->withoutAll(AckStamp::class)->with(...$given);
        }
        $deferred = !$errors && 1 === \count($waiting) && $this->attempts->defer($envelope);
        if ($deferred) {
            return $envelope;
        }

        foreach ($waiting as $stamp) {
            $handler = $stamp->getHandlerDescriptor();
            $verdicts = [];
            try {
                $handler->getBatchHandler()->flush(true);
                $silence = "The batch handler {$handler->getName()} neither acknowledged nor rejected the message.";
                $error = $verdicts ? $verdicts[0] : new \LogicException($silence);
            } catch (\Throwable $e) {
                $error = $e;
            }
            if (null !== $error) {
                $errors[$handler->getName()] = $error instanceof HandlerFailedException ? $error->getPrevious() ?? $error : $error;
                $envelope = self::notHandledBy($envelope, $handler->getName());
            }
        }

        $envelope = $envelope->withoutAll(NoAutoAckStamp::class);
        if ($errors) {
            throw new HandlerFailedException($envelope, $errors);
        }

        return $envelope;
    }

    private function noteVerdict(Attempt $attempt, ?\Throwable $error): void
    {
        $attempt->verdict = null === $error ? 'ack' : 'nack';
        $attempt->judgedInTransaction = $this->connections->leftTransactionOpen();
        if (null !== $error) {
            $this->checkTransaction();
        }
    }

    /** PostgreSQL answers the COMMIT of an aborted transaction by rolling back, and nothing throws. */
    private function checkTransaction(): void
    {
        $batch = $this->attempts->batch;
        if ($batch->hasJudgedInTransaction() && $this->connections->haveAbortedTransaction()) {
            $batch->noteAbortedTransaction();
        }
    }

    /** When a batch throws, Symfony 6.4 itself fails the rest of it. That says nothing about any one message. */
    private static function isHandlersNack(): bool
    {
        $caller = array_column(debug_backtrace(\DEBUG_BACKTRACE_IGNORE_ARGS, 8), 'file', 'function')['nack'] ?? null;

        return null !== $caller && 'BatchHandlerTrait.php' !== basename($caller);
    }

    /** Symfony stamps a message as handled when it joins a batch, and a retry would skip that handler. */
    private static function notHandledBy(Envelope $envelope, string $handler): Envelope
    {
        $isOthers = static fn (HandledStamp $stamp): bool => $stamp->getHandlerName() !== $handler;
        $others = array_filter($envelope->all(HandledStamp::class), $isOthers);

        return $envelope->withoutAll(HandledStamp::class)->with(...$others);
    }
}
