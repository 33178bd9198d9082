<?php

declare(strict_types=1);

namespace Msgctl\Application;

use Psr\Container\ContainerInterface;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Stamp\BusNameStamp;
use Symfony\Component\Messenger\Stamp\ReceivedStamp;

/**
 * Tells whether a worker would find a handler for a message.
 */
final class Handlers
{
    /**
     * @param ContainerInterface $locators each bus's HandlersLocator
     * @param list<string>       $lenient  the buses that need no handler
     */
    public function __construct(private ContainerInterface $locators, private array $lenient, private string $defaultBus)
    {
    }

    public function existFor(Envelope $envelope, string $transport): bool
    {
        $bus = $envelope->last(BusNameStamp::class)?->getBusName() ?? $this->defaultBus;
        if (\in_array($bus, $this->lenient, true)) {
            return true;
        }
        $received = $envelope->with(new ReceivedStamp($transport));
        foreach ($this->locators->has($bus) ? $this->locators->get($bus)->getHandlers($received) : [] as $handler) {
            return true;
        }

        return false;
    }
}
