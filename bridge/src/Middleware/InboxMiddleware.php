<?php

declare(strict_types=1);

namespace Msgctl\Middleware;

use Msgctl\Doctrine\Inbox;
use Msgctl\Locks;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Middleware\MiddlewareInterface;
use Symfony\Component\Messenger\Middleware\StackInterface;
use Symfony\Component\Messenger\Stamp\ConsumedByWorkerStamp;
use Symfony\Component\Messenger\Stamp\DispatchAfterCurrentBusStamp;

/**
 * Comes first on each bus, so that the inbox's transaction also spans the messages that are dispatched
 * after the current bus. If they came after its commit, a crash between the two would lose them.
 */
final class InboxMiddleware implements MiddlewareInterface
{
    public function __construct(private Inbox $inbox, private FollowUpMiddleware $followUps, private Locks $locks)
    {
    }

    public function handle(Envelope $envelope, StackInterface $stack): Envelope
    {
        if (!$this->inbox->hasEntry()) {
            return $stack->next()->handle($envelope, $stack);
        }
        // Not ReceivedStamp, which a message that a listener sends to sync:// has too.
        if (!$this->inbox->isOpen() && null !== $envelope->last(ConsumedByWorkerStamp::class)) {
            $envelope = $this->inbox->record($envelope, static fn (): Envelope => $stack->next()->handle($envelope, $stack));
            if ($this->inbox->wasDuplicate()) {
                $this->locks->release($envelope);
            }

            return $envelope;
        }
        if ($this->inbox->isOpen() && null !== $envelope->last(DispatchAfterCurrentBusStamp::class)) {
            $this->followUps->watch($envelope->getMessage());
        }

        return $stack->next()->handle($envelope, $stack);
    }
}
