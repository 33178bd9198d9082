<?php

// Written by msgctl setup-bridge, which overwrites any change.

declare(strict_types=1);

namespace Msgctl;

use Psr\Container\ContainerInterface;
use Symfony\Component\EventDispatcher\EventDispatcherInterface;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Event\WorkerMessageFailedEvent;
use Symfony\Component\Messenger\Event\WorkerRunningEvent;
use Symfony\Component\Messenger\Event\WorkerStartedEvent;
use Symfony\Component\Messenger\Exception\HandlerFailedException;
use Symfony\Component\Messenger\Stamp\DelayStamp;
use Symfony\Component\Messenger\Stamp\TransportMessageIdStamp;
use Symfony\Component\Messenger\Worker;

/**
 * Gives Symfony's worker one record from msgctl at a time, and tells msgctl what became of it.
 *
 * Symfony's own listeners decide on retries and build the new envelope. It is captured and not sent,
 * so that msgctl can write it in the transaction that deletes the old one.
 */
final class Bridge
{
    public const PROTOCOL = 2;

    private ?Pipe $pipe = null;
    private ?Worker $worker = null;
    /** @var list<string> those that the worker reads, in order */
    private array $transports = [];

    /** @var array<string, mixed>|null from its arrival until its reply */
    private ?array $record = null;
    private bool $delivered = false;
    private ?\Throwable $error = null;
    /** @var array{string, Envelope}|null "retry" or "fail", and what a listener sent */
    private ?array $captured = null;

    public function __construct(
        private int $protocol,
        private ContainerInterface $serializers,
        private EventDispatcherInterface $events,
        private Connections $connections,
        private ?Inbox $inbox = null, // which a container from before protocol 2 lacks
    ) {
    }

    public function knows(string $transport): bool
    {
        return $this->serializers->has($transport);
    }

    /** Called for each transport as msgctl:bridge starts, and never in another process. */
    public function serve(string $transport): void
    {
        $this->transports[] = $transport;
        if (null !== $this->pipe) {
            return;
        }
        $this->pipe = new Pipe();
        $this->events->addListener(WorkerStartedEvent::class, function (WorkerStartedEvent $event): void {
            $this->worker = $event->getWorker();
            $this->removeIdleWait();
            $this->pipe->write(['hello' => $this->protocol] + ($this->inbox?->describe() ?? []));
        }, -4096);
        $this->events->addListener(WorkerMessageFailedEvent::class, function (WorkerMessageFailedEvent $event): void {
            $this->error = $event->getThrowable();
        });
        $this->events->addListener(WorkerRunningEvent::class, function (): void {
            if ($this->isHandling()) { // neither ack() nor reject() came
                $this->reply('skipped', ['error' => 'a listener chose not to have the message handled']);
            }
        }, 4096);
        $pid = getmypid();
        register_shutdown_function(function () use ($pid): void {
            if (null !== $this->record && getmypid() === $pid) { // not in a handler's fork
                $this->reportCrash();
            }
        });
    }

    public function isHandling(): bool
    {
        return $this->delivered;
    }

    /** @return list<Envelope> the next message, if it is this transport's */
    public function receive(string $transport): array
    {
        if (null === $this->record && $transport === $this->transports[0]) {
            if (false === $record = $this->pipe->read()) {
                $this->worker->stop();
            }
            $this->record = $record ?: null;
        }
        if ($transport !== ($this->record['transport'] ?? null)) {
            return [];
        }

        try {
            $envelope = $this->serializers->get($transport)->decode(['body' => $this->record['body'], 'headers' => $this->record['headers']]);
        } catch (\Throwable $e) {
            $this->reply('undecodable', self::describe($e));

            return [];
        }
        $this->delivered = true;
        $id = $this->record['id'];
        $envelope = $this->inbox->expect($this->record['inbox'], $envelope);

        return [$envelope->withoutAll(TransportMessageIdStamp::class)->with(new TransportMessageIdStamp(is_numeric($id) ? (int) $id : $id))];
    }

    public function capture(string $result, Envelope $envelope): void
    {
        $this->captured = [$result, $envelope];
    }

    public function ack(): void
    {
        if ($this->connections->leftTransactionOpen()) { // its work may yet be rolled back
            $this->reply('crash', ['error' => 'the handler left a database transaction open'], last: true);
        } else {
            $this->reply('ack', ['duplicate' => $this->inbox->wasDuplicate()], last: $this->connections->areSpoilt());
        }
    }

    public function reject(Envelope $envelope): void
    {
        if ($this->inbox->wasTaken()) {
            $this->reply('unavailable', ['error' => 'another worker holds its inbox entry']);

            return;
        }
        $error = self::describe($this->error ?? new \RuntimeException('The message was rejected.'));
        if (null !== $outage = $this->connections->findOutage($this->error)) {
            $this->reply('unavailable', $error + ['broke' => Connections::BROKE === $outage], last: true);

            return;
        }

        // Without a failure transport Symfony would drop the message. msgctl keeps it, stamps and all.
        [$result, $sent] = $this->captured ?? ['fail', null];
        $target = $this->record['failure_transport'];
        $resend = match (true) {
            'retry' === $result => $this->encode($sent, $this->record['transport']),
            null !== $sent && $this->knows($target) => $this->encode($sent, $target),
            default => $this->encode($envelope, $this->record['transport']),
        };
        $this->reply($result, $error + ['resend' => $resend], last: $this->connections->areSpoilt());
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

    /**
     * @param array<string, mixed> $details
     * @param bool                 $last    whether this process is unfit for another message
     */
    private function reply(string $result, array $details = [], bool $last = false): void
    {
        $this->pipe->write(['id' => $this->record['id'], 'result' => $result, 'stopping' => $last] + $details);
        [$this->record, $this->delivered, $this->error, $this->captured] = [null, false, null, null];
        $this->inbox->forget();
        if ($last) {
            $this->worker->stop();
        }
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

    /** @return array<string, string> what ErrorDetailsStamp would say */
    private static function describe(\Throwable $e): array
    {
        if ($e instanceof HandlerFailedException) {
            $e = $e->getPrevious() ?? $e;
        }

        return ['error' => $e->getMessage(), 'error_class' => $e::class, 'error_code' => (string) $e->getCode()];
    }
}
