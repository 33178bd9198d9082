<?php

declare(strict_types=1);

namespace Msgctl\Worker;

use Msgctl\Doctrine\Connections;
use Msgctl\Doctrine\Inbox;
use Msgctl\Errors;
use Msgctl\Protocol\Encoded;
use Msgctl\Protocol\Reply;
use Msgctl\Protocol\Resend;
use Msgctl\Serializers;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Event\WorkerMessageFailedEvent;
use Symfony\Component\Messenger\Stamp\DelayStamp;
use Symfony\Component\Messenger\Stamp\HandledStamp;
use Symfony\Component\Messenger\Stamp\RedeliveryStamp;

/**
 * Puts what became of an attempt into a reply. Whatever is not a plain success keeps the message.
 */
final class Replies
{
    public function __construct(private Serializers $serializers, private Connections $connections, private Inbox $inbox)
    {
    }

    public static function afterEndedBatch(): Reply
    {
        return (new Reply(Reply::ALONE, 'its batch threw an exception or was rolled back'))->stopping();
    }

    /** An Acknowledger that was never called throws whenever PHP destroys it, so such a process has to stop. */
    public static function afterSpoiltBatch(Attempt $attempt): Reply
    {
        return null === $attempt->verdict
            ? (new Reply(Reply::ALONE, 'its batch handler gave it neither ack nor nack'))->stopping()
            : new Reply(Reply::ALONE, 'the work of its batch may have been undone');
    }

    public function after(Attempt $attempt): Reply
    {
        $leftOpen = $this->connections->leftTransactionOpen();
        $reply = match (true) {
            $attempt->endedBatch => self::afterEndedBatch(),
            null !== $attempt->failure => $this->afterFailure($attempt, $attempt->failure, $leftOpen),
            $attempt->deferred => $this->afterBatch($attempt, $leftOpen),
            $attempt->wasVetoed() => new Reply(Reply::UNAVAILABLE, 'a listener chose not to have the message handled'),
            !$attempt->succeeded() => (new Reply(Reply::CRASH, 'Symfony\'s worker reported neither success nor failure'))->stopping(),
            $leftOpen => new Reply(Reply::CRASH, 'the handler left a database transaction open'), // its work may yet be rolled back
            default => $this->afterSuccess(),
        };

        return $reply->stopping($leftOpen);
    }

    private function afterSuccess(): Reply
    {
        $reply = new Reply(Reply::ACK);
        $reply->duplicate = $this->inbox->wasDuplicate() ?: null;

        return $reply;
    }

    private function afterBatch(Attempt $attempt, bool $leftOpen): Reply
    {
        $isDone = 'ack' === $attempt->verdict && $attempt->succeeded() && !$attempt->undone && !$leftOpen;

        return $isDone ? new Reply(Reply::ACK) : self::afterSpoiltBatch($attempt);
    }

    private function afterFailure(Attempt $attempt, Failure $failure, bool $leftOpen): Reply
    {
        $event = $failure->event;
        $record = $attempt->record;
        if (null !== $failure->excuse) {
            $failure->excuse->resend = Reply::ALONE === $failure->excuse->result ? null : $this->encodeProgress($attempt, $event);

            return $failure->excuse;
        }
        if ($attempt->undone) {
            return self::afterSpoiltBatch($attempt);
        }
        $reply = Reply::about(Reply::FAIL, $event->getThrowable());
        $reply->exhausted = null === $failure->retry && !Errors::isUnrecoverable($event->getThrowable()) ?: null;
        if (null !== $failure->retry) {
            $reply->result = Reply::RETRY;
            $reply->resend = $this->encodeRetry($failure->retry, $record->transport);
            $reply->delayMs = $failure->retry->last(DelayStamp::class)?->getDelay() ?? 0;
        } elseif (null !== $failure->final && $this->serializers->has($record->failureTransport)) {
            $reply->resend = $this->encode($failure->final, $record->failureTransport);
        } elseif (null === $failure->final && $failure->isTakenCareOf()) {
            $reply->result = $event->willRetry() ? Reply::RETRY : Reply::FAIL;
            $reply->elsewhere = !$leftOpen ?: null; // what was sent in that transaction ends with this process
        } else {
            $reply->resend = $this->encode($event->getEnvelope(), $record->transport, unsent: null === $failure->final);
        }

        return $reply;
    }

    /**
     * After an outage the handlers that have succeeded should still not run again.
     *
     * @return Resend|null the message as it is stored, with the stamps of those handlers, if there are new ones
     */
    private function encodeProgress(Attempt $attempt, WorkerMessageFailedEvent $event): ?Resend
    {
        $handled = $event->getEnvelope()->all(HandledStamp::class);
        if (\count($handled) <= \count($attempt->decoded->all(HandledStamp::class))) {
            return null;
        }

        return $this->encode($attempt->decoded->withoutAll(HandledStamp::class)->with(...$handled), $attempt->record->transport);
    }

    /** Many serializers drop stamps, and the retries would then never end. msgctl keeps the count for such a one. */
    private function encodeRetry(Envelope $retry, string $transport): ?Resend
    {
        $resend = $this->encode($retry, $transport);
        if (null === $resend) {
            return null;
        }
        try {
            $encoded = new Encoded($resend->body, json_decode($resend->headers, true));
            $decoded = Serializers::decode($this->serializers->of($transport), $encoded);
        } catch (\Throwable) { // it may need a header that msgctl puts back
            $decoded = new Envelope($retry->getMessage());
        }
        $count = RedeliveryStamp::getRetryCountFromEnvelope($retry);
        $resend->droppedRetries = RedeliveryStamp::getRetryCountFromEnvelope($decoded) < $count ? $count : 0;

        return $resend;
    }

    /** @return Resend|null null if it cannot be encoded as text, and msgctl must stamp the original */
    private function encode(Envelope $envelope, string $transport, bool $unsent = false): ?Resend
    {
        try {
            $encoded = $this->serializers->encode($envelope, $transport);
            $resend = new Resend($transport, $encoded->body, $encoded->headersAsJson());
        } catch (\Throwable) {
            return null;
        }
        $resend->unsent = $unsent;

        return $encoded->isText() ? $resend : null;
    }
}
