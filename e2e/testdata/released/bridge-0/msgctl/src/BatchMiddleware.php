<?php

// Written by msgctl setup-bridge, which overwrites any change.

declare(strict_types=1);

namespace Msgctl;

use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Exception\HandlerFailedException;
use Symfony\Component\Messenger\Middleware\MiddlewareInterface;
use Symfony\Component\Messenger\Middleware\StackInterface;
use Symfony\Component\Messenger\Stamp\AckStamp;
use Symfony\Component\Messenger\Stamp\HandledStamp;
use Symfony\Component\Messenger\Stamp\NoAutoAckStamp;

/**
 * Has batch handlers finish each message at once, since msgctl sends no other until it has a reply.
 */
final class BatchMiddleware implements MiddlewareInterface
{
    public function __construct(private Bridge $bridge)
    {
    }

    public function handle(Envelope $envelope, StackInterface $stack): Envelope
    {
        if (!$this->bridge->isHandling() || null === $envelope->last(AckStamp::class)) {
            return $stack->next()->handle($envelope, $stack);
        }

        // Without an AckStamp, a handler's nack() would pass for success.
        $verdicts = [];
        $envelope = $envelope->with(new AckStamp(static function (Envelope $handled, ?\Throwable $error = null) use (&$verdicts): void {
            $verdicts[] = $error;
        }));
        $errors = [];
        try {
            $envelope = $stack->next()->handle($envelope, $stack);
        } catch (HandlerFailedException $e) {
            if (null === $e->getEnvelope()->last(NoAutoAckStamp::class)) {
                throw $e;
            }
            $envelope = $e->getEnvelope();
            $errors = method_exists($e, 'getWrappedExceptions') ? $e->getWrappedExceptions() : $e->getNestedExceptions();
        }

        foreach ($envelope->all(NoAutoAckStamp::class) as $stamp) {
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

    /** Symfony stamps a message as handled when it joins a batch, and a retry would skip that handler. */
    private static function notHandledBy(Envelope $envelope, string $handler): Envelope
    {
        $others = array_filter($envelope->all(HandledStamp::class), static fn (HandledStamp $stamp): bool => $stamp->getHandlerName() !== $handler);

        return $envelope->withoutAll(HandledStamp::class)->with(...$others);
    }
}
