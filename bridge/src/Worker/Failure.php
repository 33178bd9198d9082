<?php

declare(strict_types=1);

namespace Msgctl\Worker;

use Msgctl\Protocol\Reply;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Event\WorkerMessageFailedEvent;

/**
 * A run of a message that has thrown, and what followed.
 */
final class Failure
{
    /** Why it is no attempt. No listener then hears of it. */
    public ?Reply $excuse = null;
    /** What Symfony's retry listener has sent to the message's own transport. */
    public ?Envelope $retry = null;
    /** What Symfony's failure listener has sent to the failure transport. */
    public ?Envelope $final = null;
    /** @var list<object> the messages that listeners have given to a real transport */
    public array $sent = [];

    public function __construct(public WorkerMessageFailedEvent $event)
    {
    }

    /** Another message may be only an alert. It counts as the retry if it is of the same class, and the event says that there is one. */
    public function isTakenCareOf(): bool
    {
        $failed = $this->event->getEnvelope()->getMessage();
        $replaces = fn (object $sent): bool => $sent === $failed || $sent::class === $failed::class && $this->event->willRetry();

        return (bool) array_filter($this->sent, $replaces);
    }
}
