<?php

declare(strict_types=1);

namespace Msgctl\Outbox;

use Psr\Container\ContainerInterface;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Transport\Sender\SenderInterface;
use Symfony\Component\Messenger\Transport\Sender\SendersLocatorInterface;

/**
 * Puts the outbox in front of a transport, also where the application's own locator has chosen that transport.
 */
final class OutboxSenders implements SendersLocatorInterface
{
    /** @param ContainerInterface $outboxSenders by the name and by the service id of each transport that has an outbox */
    public function __construct(private SendersLocatorInterface $inner, private ContainerInterface $outboxSenders)
    {
    }

    /** @return iterable<string, SenderInterface> */
    public function getSenders(Envelope $envelope): iterable
    {
        foreach ($this->inner->getSenders($envelope) as $alias => $sender) {
            yield $alias => $this->outboxSenders->has((string) $alias) ? $this->outboxSenders->get((string) $alias) : $sender;
        }
    }
}
