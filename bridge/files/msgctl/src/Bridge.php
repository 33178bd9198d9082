<?php

// Written by msgctl setup-bridge, which overwrites any change.

declare(strict_types=1);

namespace Msgctl;

use Psr\Container\ContainerInterface;
use Symfony\Component\EventDispatcher\EventDispatcherInterface;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Event\AbstractWorkerMessageEvent;
use Symfony\Component\Messenger\Event\WorkerMessageFailedEvent;
use Symfony\Component\Messenger\Event\WorkerMessageHandledEvent;
use Symfony\Component\Messenger\Event\WorkerMessageReceivedEvent;
use Symfony\Component\Messenger\Event\WorkerRunningEvent;
use Symfony\Component\Messenger\Event\WorkerStartedEvent;
use Symfony\Component\Messenger\Event\WorkerStoppedEvent;
use Symfony\Component\Messenger\Exception\MessageDecodingFailedException;
use Symfony\Component\Messenger\Stamp\NoAutoAckStamp;
use Symfony\Component\Messenger\Stamp\RedeliveryStamp;
use Symfony\Component\Messenger\Stamp\TransportMessageIdStamp;
use Symfony\Component\Messenger\Worker;

/**
 * Gives Symfony's worker the records from msgctl one at a time, and answers each with one line.
 *
 * Symfony's own listeners decide on retries and build the new envelope. It is captured and not sent,
 * so that msgctl can write it in the transaction that deletes the old one.
 *
 * A message that joins a batch is answered with "deferred", and its outcome goes with a later line.
 */
final class Bridge
{
    /** Rises with each change that msgctl and these files must make together. */
    public const PROTOCOL = 3;

    private ?Pipe $pipe = null;
    private ?Worker $worker = null;
    private Replies $replies;
    private float $startedAt = 0.0;
    private bool $unfit = false;
    /** @var list<string> those that the worker reads, in order */
    private array $transports = [];

    /** @var array<string, mixed>|null from its arrival until its reply */
    private ?array $record = null;
    /** Of the record's message, once that is decoded. */
    private ?Attempt $attempt = null;
    /** Of the latest event, which with a batch need not be about the record's message. */
    private ?Attempt $subject = null;
    private int $attempts = 0;
    /** @var \WeakMap<TransportMessageIdStamp, int> the number of the attempt that got each stamp */
    private \WeakMap $numbers;

    public function __construct(
        private int $protocol,
        private ContainerInterface $serializers,
        private EventDispatcherInterface $events,
        private Connections $connections,
        private Inbox $inbox,
        private Batch $batch,
        private Limiters $limiters,
        private Release $release,
    ) {
        $this->replies = new Replies($serializers, $connections, $inbox);
        $this->numbers = new \WeakMap();
    }

    public function knows(string $transport): bool
    {
        return $this->serializers->has($transport);
    }

    /** Called for each transport as msgctl:bridge starts, and never in another process. */
    public function serve(string $transport): void
    {
        $this->transports[] = $transport;
        if ($this->isServing()) {
            return;
        }
        $this->pipe = new Pipe();
        $this->startedAt = microtime(true);
        $this->events->addListener(WorkerStartedEvent::class, function (WorkerStartedEvent $event): void { $this->sayHello($event->getWorker()); }, -4096);
        // These come first, so that no listener can hide an event by stopping its propagation.
        foreach ([WorkerMessageReceivedEvent::class, WorkerMessageHandledEvent::class, WorkerMessageFailedEvent::class] as $name) {
            $this->events->addListener($name, function (AbstractWorkerMessageEvent $event): void { $this->observe($event); }, \PHP_INT_MAX);
        }
        $this->events->addListener(WorkerRunningEvent::class, function (): void { $this->finish(); }, \PHP_INT_MAX);
        $this->events->addListener(WorkerStoppedEvent::class, function (): void { $this->sayGoodbye(); }, \PHP_INT_MAX);
        $pid = getmypid();
        register_shutdown_function(function () use ($pid): void {
            if (null !== $this->record && getmypid() === $pid) { // not in a handler's fork
                $this->reportCrash();
            }
        });
    }

    public function isServing(): bool
    {
        return null !== $this->pipe;
    }

    public function current(): ?Attempt
    {
        return $this->attempt;
    }

    /** @return list<Envelope> the next message, if it is this transport's. With none from any, the worker flushes its batches. */
    public function receive(string $transport): array
    {
        if ($transport === $this->transports[0]) {
            $this->finish(); // in case no WorkerRunningEvent came
            // A record that is turned down must not pass for an idle queue, which would cut the batches short.
            while (!$this->unfit && $this->read() && !$this->admit() && !$this->batch->isEmpty()) {
            }
        }
        if (null === $this->attempt || $transport !== $this->record['transport']) {
            return [];
        }
        $id = $this->record['id'];
        $stamp = new TransportMessageIdStamp(is_numeric($id) ? (int) $id : $id);
        $this->numbers[$stamp] = $this->attempt->number;

        return [$this->attempt->envelope->withoutAll(TransportMessageIdStamp::class)->with($stamp)];
    }

    public function isCapturing(): bool
    {
        return null !== $this->subject;
    }

    /** @param 'retry'|'fail' $result */
    public function capture(string $result, Envelope $envelope): void
    {
        $this->subject->sent = [$result, $envelope];
    }

    /** @param 'ack'|'reject' $call */
    public function noteCall(string $call, Envelope $envelope): void
    {
        $this->attemptOf($envelope)->calls[] = $call;
    }

    /** @return bool whether the record's message may stay in a batch, which takes a stamp that tells it from the others */
    public function defer(Envelope $envelope): bool
    {
        $stamp = $envelope->last(TransportMessageIdStamp::class);
        $this->attempt->batchHandler = $envelope->last(NoAutoAckStamp::class)->getHandlerDescriptor()->getName();

        return $this->attempt->deferred = ($this->record['batch'] ?? false)
            && null !== $stamp && $this->attempt->number === ($this->numbers[$stamp] ?? null);
    }

    public function noteVerdict(Attempt $attempt, ?\Throwable $error): void
    {
        $attempt->verdict = null === $error ? 'ack' : 'nack';
        $attempt->judgedInTransaction = $this->connections->leftTransactionOpen();
        if (null !== $error) {
            $this->checkTransaction();
        }
    }

    /** PostgreSQL answers the COMMIT of an aborted transaction by rolling back, and nothing throws. */
    public function checkTransaction(): void
    {
        if ($this->batch->hasAny('judgedInTransaction') && $this->connections->haveAbortedTransaction()) {
            $this->batch->noteAbortedTransaction();
        }
    }

    /** @param array<\Throwable> $errors what the handlers of the record's message have thrown */
    public function noteThrown(array $errors): void
    {
        $this->attempt->endedBatch = null === $this->attempt->verdict && $this->batch->mayHaveThrown($errors);
    }

    /** @return bool whether a record with a message has come */
    private function read(): bool
    {
        if (false === $record = $this->pipe->read(patient: !$this->batch->isEmpty())) {
            $this->worker->stop();
        }
        $this->record = $record ?: null;

        return isset($this->record['transport']);
    }

    /** @return bool whether the record's attempt has begun. If not, the reason has been replied. */
    private function admit(): bool
    {
        $refusal = $this->takeToken();
        try {
            $envelope = $refusal ? null : $this->decode();
        } catch (\Throwable $e) {
            $refusal = ['result' => 'undecodable'] + Replies::describe($e);
        }
        if ($refusal) {
            $this->reply($refusal);

            return false;
        }
        if (isset($this->record['traceparent'])) {
            [$_SERVER['TRACEPARENT'], $_SERVER['TRACESTATE']] = [$this->record['traceparent'], $this->record['tracestate'] ?? ''];
        }
        $this->attempt = new Attempt($this->inbox->expect($this->record['inbox'], $envelope), $this->record, ++$this->attempts);

        return true;
    }

    /** @return array<string, mixed>|null the reply, unless the transport's rate limiter lets the message through */
    private function takeToken(): ?array
    {
        try {
            $wait = ($this->record['limit'] ?? false) ? $this->limiters->take($this->record['transport']) : null;
        } catch (\Throwable $e) {
            return ['result' => 'unavailable', 'error' => "its rate limiter failed: {$e->getMessage()}"];
        }

        return null === $wait ? null : ['result' => 'limited', 'delay_ms' => 1000 * $wait];
    }

    private function decode(): Envelope
    {
        $envelope = $this->serializers->get($this->record['transport'])->decode(['body' => $this->record['body'], 'headers' => $this->record['headers']]);
        // From Symfony 8.1 a serializer returns its error as the message. If the body itself holds such an
        // error, Symfony has stored it earlier, and its middleware will decode the original again.
        $message = $envelope->getMessage();
        if ($message instanceof MessageDecodingFailedException && ($message->encodedEnvelope['body'] ?? '') === $this->record['body']) {
            throw $message;
        }

        $retries = $this->record['retries'] ?? 0; // as msgctl has kept count

        return $retries && $retries > RedeliveryStamp::getRetryCountFromEnvelope($envelope) ? $envelope->with(new RedeliveryStamp($retries)) : $envelope;
    }

    /** What is said of a message that has had its reply goes to an attempt that nobody reads. */
    private function attemptOf(Envelope $envelope): Attempt
    {
        $number = $this->attempt?->number;
        foreach ($envelope->all(TransportMessageIdStamp::class) as $stamp) {
            $number = $this->numbers[$stamp] ?? $number;
        }

        return ($number === $this->attempt?->number ? $this->attempt : $this->batch->find($number)) ?? new Attempt($envelope, [], 0);
    }

    private function observe(AbstractWorkerMessageEvent $event): void
    {
        $attempt = $this->subject = $this->attemptOf($event->getEnvelope());
        match (true) {
            $event instanceof WorkerMessageFailedEvent => $attempt->failed = $event,
            $event instanceof WorkerMessageHandledEvent => $attempt->handled = true,
            default => $attempt->received = $event,
        };
        $this->batch->noteSettled($attempt);
    }

    /** Replies once the worker is done with the record. */
    private function finish(): void
    {
        if (null === $this->attempt) {
            isset($this->record['flush']) && $this->reply(['result' => 'flushed'], flushed: true);
        } elseif ($this->attempt->deferred && !$this->attempt->isSettled()) {
            $this->batch->add($this->attempt);
            $this->reply(['result' => 'deferred', 'number' => $this->attempt->number]);
        } elseif ($this->attempt->deferred) {
            $this->reply($this->replies->afterBatch($this->attempt, $this->unfit));
        } else {
            $this->attempt->endedBatch = $this->attempt->endedBatch || $this->batch->hasAny('undone');
            $this->reply($this->replies->after($this->attempt));
        }
    }

    /** @param array<string, mixed> $reply */
    private function reply(array $reply, bool $flushed = false): void
    {
        $earlier = $this->takeEarlier($flushed);
        $this->unfit = false;
        foreach ([$reply, ...$earlier] as $outcome) {
            $this->unfit = $this->unfit || ($outcome['stopping'] ?? false);
        }
        $this->pipe->write(['id' => $this->record['id'], 'stopping' => $this->unfit, 'earlier' => $earlier] + $reply);
        $this->record = $this->attempt = $this->subject = null;
        $this->inbox->forget();
        if ($this->unfit) {
            $this->worker->stop();
        }
    }

    /** @return list<array<string, mixed>> the outcomes of messages that were deferred */
    private function takeEarlier(bool $flushed): array
    {
        $earlier = [];
        foreach ($this->batch->take($flushed) as $number => $attempt) {
            $earlier[] = ['number' => $number] + $this->replies->afterBatch($attempt, $this->unfit);
        }

        return $earlier;
    }

    private function sayHello(Worker $worker): void
    {
        $this->worker = $worker;
        $this->removeIdleWait();
        $this->pipe->write([
            'hello' => $this->protocol, 'transports' => $this->transports,
            'pid' => \function_exists('pcntl_signal') ? getmypid() : 0, // without which any signal would kill it
            'batching' => $this->batch->handlers,
        ] + $this->inbox->describe() + $this->release->describe());
    }

    /** The worker has flushed its batches by now, and has not begun on any record that is still in the pipe. */
    private function sayGoodbye(): void
    {
        $this->pipe->write([
            'goodbye' => true, 'earlier' => $this->takeEarlier(flushed: true), 'memory' => memory_get_usage(true),
            'asked' => $this->release->wasAskedToStopSince($this->startedAt),
        ] + $this->release->describe());
    }

    private function reportCrash(): void
    {
        ini_set('memory_limit', '-1');
        $error = error_get_last();
        $fatal = null !== $error && $error['type'] & (\E_ERROR | \E_PARSE | \E_CORE_ERROR | \E_COMPILE_ERROR | \E_USER_ERROR);
        $this->pipe->write([
            'id' => $this->record['id'],
            'result' => 'crash',
            'stopping' => true,
            'error' => $fatal ? "{$error['message']} in {$error['file']}:{$error['line']}" : 'PHP exited before the message was settled',
        ]);
    }

    /** From Symfony 8.1, a listener has an idle worker wait on PostgreSQL, while our records come by the pipe. */
    private function removeIdleWait(): void
    {
        foreach ($this->events->getListeners(WorkerRunningEvent::class) as $listener) {
            if (\is_array($listener) && str_ends_with(get_debug_type($listener[0]), 'PostgreSqlNotifyOnIdleListener')) {
                $this->events->removeListener(WorkerRunningEvent::class, $listener);
            }
        }
    }
}
