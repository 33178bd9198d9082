<?php

// Written by msgctl setup-bridge, which overwrites any change.

declare(strict_types=1);

namespace Msgctl;

use Psr\Container\ContainerInterface;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Transport\Sender\SenderInterface;

/**
 * The senders of Symfony's retry or failure listener. While a message from msgctl is in hand,
 * what they send goes to the bridge. At any other time they are the real ones.
 *
 * It must not be a sender itself: Symfony 5.4 would then use it as one, in every process.
 */
final class CapturingSenders implements ContainerInterface
{
    public function __construct(private Bridge $bridge, private ContainerInterface $senders, private string $result)
    {
    }

    public function has(string $id): bool
    {
        return $this->senders->has($id);
    }

    public function get(string $id): mixed
    {
        if (!$this->bridge->isHandling()) {
            return $this->senders->get($id);
        }

        return new class($this->bridge, $this->result) implements SenderInterface {
            public function __construct(private Bridge $bridge, private string $result)
            {
            }

            public function send(Envelope $envelope): Envelope
            {
                $this->bridge->capture($this->result, $envelope);

                return $envelope;
            }
        };
    }
}
