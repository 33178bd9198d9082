<?php

// Written by msgctl setup-bridge, which overwrites any change.

declare(strict_types=1);

namespace Msgctl;

use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Middleware\MiddlewareInterface;
use Symfony\Component\Messenger\Middleware\StackInterface;
use Symfony\Component\Messenger\Stamp\ConsumedByWorkerStamp;

/**
 * Comes before doctrine_transaction, and tells the batch of a dispatch that has failed. Most versions
 * of Symfony would still delete the other messages of the batch, although their work was rolled back.
 */
final class RollbackMiddleware implements MiddlewareInterface
{
    public function __construct(private Batch $batch)
    {
    }

    public function handle(Envelope $envelope, StackInterface $stack): Envelope
    {
        try {
            return $stack->next()->handle($envelope, $stack);
        } catch (\Throwable $e) {
            if (null !== $envelope->last(ConsumedByWorkerStamp::class)) {
                $this->batch->noteFailedDispatch();
            }

            throw $e;
        }
    }
}
