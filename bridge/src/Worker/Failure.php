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
    private bool $sentAgain = false;
    private bool $sentAnother = false;

    public function __construct(public WorkerMessageFailedEvent $event)
    {
    }

    /** Notes that a listener is giving a message to a real transport. */
    public function noteSending(object $message): void
    {
        if ($message === $this->event->getEnvelope()->getMessage()) {
            $this->sentAgain = true;
        } else {
            $this->sentAnother = true;
        }
    }

    /** Another message may be only an alert. It counts as the retry if the event says that there is one. */
    public function isTakenCareOf(): bool
    {
        return $this->sentAgain || $this->sentAnother && $this->event->willRetry();
    }
}
