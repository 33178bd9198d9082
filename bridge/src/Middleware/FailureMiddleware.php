<?php

declare(strict_types=1);

namespace Msgctl\Middleware;

use Msgctl\Doctrine\Inbox;
use Msgctl\Worker\Attempts;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Middleware\MiddlewareInterface;
use Symfony\Component\Messenger\Middleware\StackInterface;
use Symfony\Component\Messenger\Stamp\ConsumedByWorkerStamp;
use Symfony\Component\Messenger\Stamp\DispatchAfterCurrentBusStamp;

/**
 * Comes before the application's middleware. It notes what a failure undoes, and throws a failure that msgctl has seen.
 */
final class FailureMiddleware implements MiddlewareInterface
{
    public function __construct(private Attempts $attempts, private Inbox $inbox)
    {
    }

    public function handle(Envelope $envelope, StackInterface $stack): Envelope
    {
        $attempt = $this->attempts->current();
        $isConsumed = null !== $envelope->last(ConsumedByWorkerStamp::class);
        if ($isConsumed && null !== $attempt?->record->failure && null === $attempt->failure) {
            throw $attempt->record->failure;
        }
        if (null !== $attempt && ($this->inbox->hasEntry() || null !== $envelope->last(DispatchAfterCurrentBusStamp::class))) {
            $attempt->isAllOrNothing = true;
        }
        $failure = $this->attempts->failure;
        $sentBefore = $failure?->sent;
        try {
            return $stack->next()->handle($envelope, $stack);
        } catch (\Throwable $e) {
            if (null !== $failure) { // a listener may catch this, but has not stored the message
                $failure->sent = $sentBefore;
            }
            // Most versions of Symfony would delete the other messages of a batch, although doctrine_transaction has undone their work.
            if ($isConsumed) {
                $this->attempts->batch->noteFailedDispatch();
            }

            throw $e;
        }
    }
}
