<?php

declare(strict_types=1);

namespace Msgctl\Worker;

use Symfony\Component\Messenger\Event\WorkerMessageReceivedEvent;
use Symfony\Component\Messenger\Event\WorkerRunningEvent;

/**
 * Stops a schedule's worker when its turn has not been renewed. A msgctl that is frozen cannot do that, and another then takes over.
 */
final class Turn
{
    private ?float $endsAt = null;

    public function __construct(private Launch $launch)
    {
    }

    public function skipTickIfOver(WorkerMessageReceivedEvent $event): void
    {
        if ($this->isOver()) {
            $event->shouldHandle(false);
        }
    }

    public function stopIfOver(WorkerRunningEvent $event): void
    {
        if ($this->isOver()) {
            $event->getWorker()->stop();
        }
    }

    private function isOver(): bool
    {
        $renewals = $this->launch->renewals();
        while (null !== $renewals && $renewals->wait(0)) {
            $renewal = $renewals->read();
            if (null === $renewal) { // msgctl has gone
                return true;
            }
            $this->endsAt = $renewal['turnEndsAt'];
        }

        return null !== $this->endsAt && microtime(true) > $this->endsAt;
    }
}
