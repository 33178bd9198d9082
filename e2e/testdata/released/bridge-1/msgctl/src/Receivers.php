<?php

// Written by msgctl setup-bridge, which overwrites any change.

declare(strict_types=1);

namespace Msgctl;

use Psr\Container\ContainerInterface;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Transport\Receiver\ReceiverInterface;

/**
 * Stands in for the transports in msgctl:bridge, which therefore never touches a queue.
 */
final class Receivers implements ContainerInterface
{
    public function __construct(private Bridge $bridge)
    {
    }

    public function has(string $id): bool
    {
        return $this->bridge->knows($id);
    }

    public function get(string $id): ReceiverInterface
    {
        $this->bridge->serve($id);

        return new class($this->bridge, $id) implements ReceiverInterface {
            public function __construct(private Bridge $bridge, private string $transport)
            {
            }

            /** @return iterable<Envelope> */
            public function get(int $fetchSize = 1): iterable
            {
                return $this->bridge->receive($this->transport);
            }

            public function ack(Envelope $envelope): void
            {
                $this->bridge->noteCall('ack', $envelope);
            }

            public function reject(Envelope $envelope): void
            {
                $this->bridge->noteCall('reject', $envelope);
            }
        };
    }
}
