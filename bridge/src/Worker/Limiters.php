<?php

declare(strict_types=1);

namespace Msgctl\Worker;

use Psr\Container\ContainerInterface;
use Symfony\Component\EventDispatcher\EventDispatcherInterface;
use Symfony\Component\Messenger\Event\WorkerRateLimitedEvent;

/**
 * The transports' rate limiters. Symfony's worker would sleep in them, so under msgctl it is told that there are none.
 */
final class Limiters implements ContainerInterface
{
    public function __construct(private ?ContainerInterface $factories, private Launch $launch, private EventDispatcherInterface $events)
    {
    }

    public function has(string $id): bool
    {
        return !$this->launch->isPiped() && $this->factories?->has($id);
    }

    public function get(string $id): mixed
    {
        return $this->factories->get($id);
    }

    /** @return float|null the seconds until there is a token, or null if one has been taken */
    public function take(string $transport): ?float
    {
        if (!$this->factories?->has($transport)) {
            return null;
        }
        $limiter = $this->factories->get($transport)->create();
        $limit = $limiter->consume();
        if ($limit->isAccepted()) {
            return null;
        }
        $this->events->dispatch(new WorkerRateLimitedEvent($limiter, $transport));

        return (float) $limit->getRetryAfter()->format('U.u') - microtime(true);
    }
}
