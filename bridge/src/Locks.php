<?php

declare(strict_types=1);

namespace Msgctl;

use Symfony\Component\Lock\LockFactory;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Stamp\DeduplicateStamp;

/**
 * Frees the key that a DeduplicateStamp holds, for a message that ends without passing through Symfony's middleware.
 */
final class Locks
{
    /** @param (\Closure(): LockFactory)|null $factory */
    public function __construct(private ?\Closure $factory)
    {
    }

    /** A later message with the same key has a token of its own, so its lock stays. */
    public function release(Envelope $envelope): void
    {
        $stamp = $envelope->last(DeduplicateStamp::class);
        if (null !== $stamp && null !== $this->factory) {
            ($this->factory)()->createLockFromKey($stamp->getKey())->release();
        }
    }
}
