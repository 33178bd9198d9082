<?php

// Written by msgctl setup-bridge, which overwrites any change.

declare(strict_types=1);

namespace Msgctl;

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
    public function __construct(private Bridge $bridge)
    {
    }

    public function handle(Envelope $envelope, StackInterface $stack): Envelope
    {
        try {
            return $this->callHandlers($envelope, $stack);
        } finally {
            $this->bridge->checkTransaction();
        }
    }

    private function callHandlers(Envelope $envelope, StackInterface $stack): Envelope
    {
        if ($this->bridge->isServing() && null !== $envelope->last(FlushBatchHandlersStamp::class)) { // msgctl has done the waiting
            return $stack->next()->handle($envelope->with(new FlushBatchHandlersStamp(true)), $stack);
        }
        $attempt = $this->bridge->current();
        if (null === $attempt || null === $toWorker = $envelope->last(AckStamp::class)) {
            return $stack->next()->handle($envelope, $stack);
        }

        $given = $envelope->all(AckStamp::class);
        $verdicts = [];
        $deferred = false;
        // Without an AckStamp, a handler's nack() would pass for success.
        $envelope = $envelope->with(new AckStamp(function (Envelope $handled, ?\Throwable $error = null) use (&$verdicts, &$deferred, $attempt, $toWorker): void {
            $verdicts[] = $error;
            if (null === $error || self::isHandlersNack()) {
                $this->bridge->noteVerdict($attempt, $error);
            }
            if ($deferred) {
                $toWorker->ack($handled, $error);
            }
        }));
        $errors = [];
        try {
            $envelope = $stack->next()->handle($envelope, $stack);
        } catch (HandlerFailedException $e) {
            $envelope = $e->getEnvelope();
            $errors = method_exists($e, 'getWrappedExceptions') ? $e->getWrappedExceptions() : $e->getNestedExceptions();
            if (null === $envelope->last(NoAutoAckStamp::class)) {
                $this->bridge->noteThrown($errors);

                throw $e;
            }
        }

        if (!$waiting = $envelope->all(NoAutoAckStamp::class)) {
            // The worker keeps this envelope in a cycle, where our stamp would treble the work of PHP's garbage collector.
            return $envelope->withoutAll(AckStamp::class)->with(...$given);
        }
        if ($deferred = !$errors && 1 === \count($waiting) && $this->bridge->defer($envelope)) {
            return $envelope;
        }

        foreach ($waiting as $stamp) {
            $handler = $stamp->getHandlerDescriptor();
            $verdicts = [];
            try {
                $handler->getBatchHandler()->flush(true);
                $error = $verdicts ? $verdicts[0] : new \LogicException("The batch handler {$handler->getName()} neither acknowledged nor rejected the message.");
            } catch (\Throwable $error) {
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

    /** When a batch throws, Symfony 6.4 itself fails the rest of it, in its trait or its worker. That says nothing about any one message. */
    private static function isHandlersNack(): bool
    {
        $caller = array_column(debug_backtrace(\DEBUG_BACKTRACE_IGNORE_ARGS, 8), 'file', 'function')['nack'] ?? null;

        return null !== $caller && 'BatchHandlerTrait.php' !== basename($caller);
    }

    /** Symfony stamps a message as handled when it joins a batch, and a retry would skip that handler. */
    private static function notHandledBy(Envelope $envelope, string $handler): Envelope
    {
        $others = array_filter($envelope->all(HandledStamp::class), static fn (HandledStamp $stamp): bool => $stamp->getHandlerName() !== $handler);

        return $envelope->withoutAll(HandledStamp::class)->with(...$others);
    }
}
