<?php

declare(strict_types=1);

namespace Msgctl\Worker;

use Symfony\Component\EventDispatcher\EventDispatcherInterface;
use Symfony\Component\EventDispatcher\EventSubscriberInterface;
use Symfony\Component\Messenger\Event\WorkerMessageFailedEvent;

/**
 * The event dispatcher of messenger:consume. It leads each failure through the Observer, since no listener could stop that event.
 */
final class Gate implements EventDispatcherInterface
{
    public function __construct(private EventDispatcherInterface $inner, private Observer $observer)
    {
    }

    public function dispatch(object $event, ?string $eventName = null): object
    {
        if (!$event instanceof WorkerMessageFailedEvent) {
            return $this->inner->dispatch($event, $eventName);
        }
        $this->observer->passOn($event, $this->inner);

        return $event;
    }

    /**
     * From Symfony 8.2 the command works with a copy of the listeners, which must lead through here too.
     *
     * @return array<mixed>
     */
    public function getListeners(?string $eventName = null): array
    {
        $gated = [[$this, 'dispatch']];

        return match ($eventName) {
            WorkerMessageFailedEvent::class => $gated,
            null => [WorkerMessageFailedEvent::class => $gated] + $this->inner->getListeners(),
            default => $this->inner->getListeners($eventName),
        };
    }

    public function getListenerPriority(string $eventName, callable|array $listener): ?int
    {
        return [$this, 'dispatch'] === $listener ? \PHP_INT_MAX : $this->inner->getListenerPriority($eventName, $listener);
    }

    public function hasListeners(?string $eventName = null): bool
    {
        return $this->inner->hasListeners($eventName);
    }

    public function addListener(string $eventName, callable|array $listener, int $priority = 0): void
    {
        $this->inner->addListener($eventName, $listener, $priority);
    }

    public function removeListener(string $eventName, callable|array $listener): void
    {
        $this->inner->removeListener($eventName, $listener);
    }

    public function addSubscriber(EventSubscriberInterface $subscriber): void
    {
        $this->inner->addSubscriber($subscriber);
    }

    public function removeSubscriber(EventSubscriberInterface $subscriber): void
    {
        $this->inner->removeSubscriber($subscriber);
    }
}
