<?php

// Written by msgctl setup-bridge, which overwrites any change.

declare(strict_types=1);

namespace Msgctl;

use Psr\Container\ContainerInterface;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Exception\HandlerFailedException;
use Symfony\Component\Messenger\Stamp\DelayStamp;
use Symfony\Component\Messenger\Stamp\HandledStamp;
use Symfony\Component\Messenger\Stamp\RedeliveryStamp;

/**
 * Says what became of an attempt. Whatever is not a plain success keeps the message.
 * "stopping" in a reply means that this process is unfit for another message.
 */
final class Replies
{
    public function __construct(private ContainerInterface $serializers, private Connections $connections, private Inbox $inbox)
    {
    }

    /** @return array<string, string> what ErrorDetailsStamp would say */
    public static function describe(\Throwable $e): array
    {
        if ($e instanceof HandlerFailedException) {
            $e = $e->getPrevious() ?? $e;
        }

        return ['error' => $e->getMessage(), 'error_class' => $e::class, 'error_code' => (string) $e->getCode()];
    }

    /** @return array<string, mixed> */
    public function after(Attempt $attempt): array
    {
        return match (true) {
            $attempt->endedBatch => ['result' => 'alone', 'error' => 'its batch threw an exception or was rolled back', 'stopping' => true],
            null !== $attempt->failed => $this->afterFailure($attempt),
            $attempt->wasVetoed() => ['result' => 'unavailable', 'error' => 'a listener chose not to have the message handled'],
            !$attempt->succeeded() => ['result' => 'crash', 'error' => 'Symfony\'s worker reported neither success nor failure', 'stopping' => true],
            // Its work may yet be rolled back.
            $this->connections->leftTransactionOpen() => ['result' => 'crash', 'error' => 'the handler left a database transaction open', 'stopping' => true],
            default => ['result' => 'ack', 'duplicate' => $this->inbox->wasDuplicate(), 'stopping' => $this->connections->haveClosedManager()],
        };
    }

    /**
     * A message of a batch is judged only by its own ack or nack. If anything else has gone wrong, it runs again on its own, at no attempt.
     *
     * @param bool $unfit whether this process had already failed another message when the batch ran
     *
     * @return array<string, mixed>
     */
    public function afterBatch(Attempt $attempt, bool $unfit): array
    {
        return match (true) {
            'ack' === $attempt->verdict && $attempt->succeeded() && !$attempt->undone && !$this->connections->leftTransactionOpen(),
            'nack' === $attempt->verdict && null !== $attempt->failed && !$attempt->failedAsHandled() && !$attempt->undone && !$unfit => $this->after($attempt),
            // An Acknowledger that was never called throws whenever PHP destroys it.
            null === $attempt->verdict => ['result' => 'alone', 'error' => 'its batch handler gave it neither ack nor nack', 'stopping' => true],
            default => ['result' => 'alone', 'error' => 'the work of its batch may have been undone', 'stopping' => $this->connections->areSpoilt()],
        };
    }

    /** @return array<string, mixed> */
    private function afterFailure(Attempt $attempt): array
    {
        if ($this->inbox->wasTaken()) {
            return ['result' => 'unavailable', 'error' => 'another worker holds its inbox entry'];
        }
        $error = $attempt->failed->getThrowable();
        $details = self::describe($error) + ['sqlstates' => Connections::findSqlStates($error), 'progress' => $this->encodeProgress($attempt)];

        // Without a failure transport Symfony would drop the message. msgctl keeps it, stamps and all.
        [$result, $sent] = $attempt->sent ?? ['fail', null];
        ['transport' => $transport, 'failure_transport' => $target] = $attempt->record;
        $resend = match (true) {
            'retry' === $result => $this->encodeRetry($sent, $transport),
            null !== $sent && $this->serializers->has($target) => $this->encode($sent, $target),
            default => $this->encode($attempt->failed->getEnvelope(), $transport),
        };

        $reply = ['result' => $result, 'resend' => $resend, 'stopping' => $this->connections->areSpoilt()];

        return $reply + $details + ['connection' => $this->connections->findOutage($error)];
    }

    /**
     * After an outage, which is no attempt, the handlers that have succeeded should still not run again.
     *
     * @return array<string, mixed>|null the message as it arrived, with the stamps of those handlers, if there are new ones
     */
    private function encodeProgress(Attempt $attempt): ?array
    {
        [$arrived, $handled] = [$attempt->envelope, $this->inbox->afterFailure($attempt->failed->getEnvelope())->all(HandledStamp::class)];
        if (\count($handled) <= \count($arrived->all(HandledStamp::class))) {
            return null;
        }

        return $this->encode($arrived->withoutAll(HandledStamp::class)->with(...$handled), $attempt->record['transport']);
    }

    /**
     * Many serializers drop stamps, and the retries would then never end. msgctl keeps the count for such a one.
     *
     * @return array<string, mixed>|null
     */
    private function encodeRetry(Envelope $retry, string $transport): ?array
    {
        if (null === $resend = $this->encode($retry, $transport)) {
            return null;
        }
        try {
            $decoded = $this->serializers->get($transport)->decode(['body' => $resend['body'], 'headers' => json_decode($resend['headers'], true)]);
        } catch (\Throwable) { // it may need a header that msgctl puts back
            $decoded = new Envelope($retry->getMessage());
        }
        $count = RedeliveryStamp::getRetryCountFromEnvelope($retry);

        return $resend + ['dropped_retries' => RedeliveryStamp::getRetryCountFromEnvelope($decoded) < $count ? $count : 0];
    }

    /** @return array<string, mixed>|null null if it cannot be encoded, and msgctl must stamp the original */
    private function encode(Envelope $envelope, string $transport): ?array
    {
        try {
            $encoded = $this->serializers->get($transport)->encode($this->inbox->afterFailure($envelope));
            $headers = json_encode($encoded['headers'] ?? [], \JSON_THROW_ON_ERROR);
        } catch (\Throwable) {
            return null;
        }
        $delay = $envelope->last(DelayStamp::class)?->getDelay() ?? 0;

        // The body must arrive as it is, so it has to be UTF-8 already, as a text column requires too.
        return preg_match('//u', $encoded['body']) ? ['transport' => $transport, 'body' => $encoded['body'], 'headers' => $headers, 'delay_ms' => $delay] : null;
    }
}
