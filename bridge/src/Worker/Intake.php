<?php

declare(strict_types=1);

namespace Msgctl\Worker;

use Msgctl\Doctrine\Connections;
use Msgctl\Doctrine\Inbox;
use Msgctl\Protocol\Record;
use Msgctl\Protocol\Reply;
use Msgctl\Serializers;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Stamp\RedeliveryStamp;

/**
 * Gives Symfony's worker the records from msgctl, one at a time. The Responder answers each with one line.
 */
final class Intake
{
    /** After so long without a record, the worker's idle listeners get to run. */
    private const IDLE_MS = 200;
    /** An idle worker would flush its batches, and msgctl decides when that is due. */
    private const BATCH_MS = 60_000;

    public function __construct(
        private Launch $launch,
        private Attempts $attempts,
        private Fitness $fitness,
        private Inbox $inbox,
        private Responder $responder,
        private Serializers $serializers,
        private Limiters $limiters,
        private Connections $connections,
    ) {
    }

    /** @return list<Envelope> the next message, if it is this transport's. With none from any, the worker flushes its batches. */
    public function next(string $transport): array
    {
        if ($transport === $this->fitness->transports()[0]) {
            $this->responder->finish(); // in case no WorkerRunningEvent came
            // A record that is turned down must not pass for an idle queue, which would cut the batches short.
            do {
                $record = $this->read();
            } while (null !== $record && !$this->admit($record) && !$this->attempts->batch->isEmpty());
        }
        $attempt = $this->attempts->current();

        return $transport === $attempt?->record->transport ? [$attempt->received] : [];
    }

    /** A process that is unfit leaves the record in the pipe, and msgctl gives it to another. */
    private function read(): ?Record
    {
        $pipe = $this->launch->pipe();
        $patience = $this->attempts->batch->isEmpty() ? self::IDLE_MS : self::BATCH_MS;
        if (!$this->fitness->checkManagers() || !$pipe->wait($patience) || !$this->fitness->checkCode()) {
            return null;
        }
        $line = $pipe->read();
        if (null === $line) {
            $this->fitness->stop();

            return null;
        }
        $isFlush = isset($line['flush']);
        $this->responder->owe($line['id'], $isFlush);

        return $isFlush ? null : Record::fromLine($line);
    }

    /** @return bool whether the record's attempt has begun. If not, the reason has been replied. */
    private function admit(Record $record): bool
    {
        try {
            $admitted = $this->takeToken($record) ?? $this->decode($record);
        } catch (\Throwable $e) { // a fault of this process or of a service, and not of the message
            $admitted = Reply::about(Reply::UNAVAILABLE, $e)->stopping($this->fitness->hasLostCode($e));
        }
        if ($admitted instanceof Reply) {
            $this->responder->reply($admitted);

            return false;
        }
        if (null !== $record->traceparent) {
            $_SERVER['TRACEPARENT'] = $record->traceparent;
            $_SERVER['TRACESTATE'] = $record->tracestate;
        }
        $this->attempts->begin($record, $this->inbox->expect($record->inbox, $admitted), ReceiverStamps::of($record));

        return true;
    }

    /** @return Reply|null null if the transport's rate limiter lets the message through */
    private function takeToken(Record $record): ?Reply
    {
        $wait = $record->isRateLimited ? $this->limiters->take($record->transport) : null;
        if (null === $wait) {
            return null;
        }
        $reply = new Reply(Reply::LIMITED);
        $reply->delayMs = 1000 * $wait;

        return $reply;
    }

    private function decode(Record $record): Envelope|Reply
    {
        $this->connections->moveToPrimary($this->launch->setup()->consumed);
        $serializer = $this->serializers->of($record->transport);
        try {
            $envelope = Serializers::decode($serializer, $record->message);
        } catch (\Throwable $e) {
            return $this->fitness->hasLostCode($e) ? throw $e : Reply::about(Reply::UNDECODABLE, $e);
        }
        $countIsLost = $record->retries > 0 && $record->retries > RedeliveryStamp::getRetryCountFromEnvelope($envelope);

        return $countIsLost ? $envelope->with(new RedeliveryStamp($record->retries)) : $envelope;
    }
}
