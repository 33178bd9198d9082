<?php

declare(strict_types=1);

namespace App\Priority;

use Psr\Container\ContainerInterface;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Transport\Sender\SenderInterface;
use Symfony\Component\Messenger\Transport\Sender\SendersLocatorInterface;

/** Lets a PriorityStamp override the routing. */
final class PrioritySenders implements SendersLocatorInterface
{
    public function __construct(private SendersLocatorInterface $routing, private ContainerInterface $transports)
    {
    }

    /** @return iterable<string, SenderInterface> */
    public function getSenders(Envelope $envelope): iterable
    {
        $name = $envelope->last(PriorityStamp::class)?->transport;

        return null === $name ? $this->routing->getSenders($envelope) : [$name => $this->transports->get($name)];
    }
}
