<?php

declare(strict_types=1);

namespace Msgctl\Worker;

use Symfony\Component\EventDispatcher\EventDispatcherInterface;
use Symfony\Component\Messenger\Event\WorkerMessageFailedEvent;
use Symfony\Component\Messenger\Event\WorkerMessageHandledEvent;
use Symfony\Component\Messenger\Event\WorkerMessageReceivedEvent;

/**
 * Notes what Symfony's worker says of each message.
 */
final class Observer
{
    public function __construct(private Launch $launch, private Attempts $attempts, private Judge $judge)
    {
    }

    public function noteReceived(WorkerMessageReceivedEvent $event): void
    {
        if ($this->launch->isPiped()) {
            $this->attempts->of($event->getEnvelope())->receivedEvent = $event;
        }
    }

    public function noteHandled(WorkerMessageHandledEvent $event): void
    {
        if ($this->launch->isPiped()) {
            $attempt = $this->attempts->of($event->getEnvelope());
            $attempt->handled = true;
            $this->attempts->batch->noteSettled($attempt);
        }
    }

    /** Passes a failure on to the application's listeners only if it is an attempt. */
    public function passOn(WorkerMessageFailedEvent $event, EventDispatcherInterface $listeners): void
    {
        if (!$this->launch->isPiped()) {
            $listeners->dispatch($event);

            return;
        }
        $attempt = $this->attempts->of($event->getEnvelope());
        $envelope = $attempt->withoutUndoneWork($event->getEnvelope());
        $failure = new Failure(new WorkerMessageFailedEvent($envelope, $event->getReceiverName(), $event->getThrowable()));
        $attempt->failure = $failure;
        $this->attempts->batch->noteSettled($attempt);

        $failure->excuse = $this->judge->findExcuse($attempt, $event);
        if (null !== $failure->excuse) {
            return;
        }
        $this->attempts->failure = $failure;
        try {
            $listeners->dispatch($failure->event);
        } finally {
            $this->attempts->failure = null;
        }
    }
}
