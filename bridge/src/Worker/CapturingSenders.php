<?php

declare(strict_types=1);

namespace Msgctl\Worker;

use Psr\Container\ContainerInterface;

/**
 * The senders of Symfony's retry or failure listener. They are the real ones, unless a message from msgctl goes its usual way.
 *
 * It must not be a sender itself: Symfony 5.4 would then use it as one, in every process.
 */
final class CapturingSenders implements ContainerInterface
{
    /** @param list<string> $usual the transports whose retries return to them, or whose failures go to a configured transport */
    public function __construct(private ContainerInterface $real, private Attempts $attempts, private bool $isRetry, private array $usual)
    {
    }

    public function has(string $id): bool
    {
        return $this->real->has($id);
    }

    /** Returns the class of the sender whose place was taken for the current failure. */
    public function realClass(): string
    {
        return $this->real->get($this->attempts->failure->event->getReceiverName())::class;
    }

    public function get(string $id): mixed
    {
        $failure = $this->attempts->failure;
        $captures = $id === $failure?->event->getReceiverName() && \in_array($id, $this->usual, true);

        return $captures ? new CapturingSender($failure, $this->isRetry) : $this->real->get($id);
    }
}
