<?php

// Written by msgctl setup-bridge, which overwrites any change.

declare(strict_types=1);

namespace Msgctl;

use Composer\InstalledVersions;
use Psr\Container\ContainerInterface;
use Symfony\Component\EventDispatcher\EventDispatcherInterface;
use Symfony\Component\HttpKernel\Kernel;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Event\WorkerMessageFailedEvent;
use Symfony\Component\Messenger\Event\WorkerMessageHandledEvent;
use Symfony\Component\Messenger\Event\WorkerMessageReceivedEvent;
use Symfony\Component\Messenger\Event\WorkerRunningEvent;
use Symfony\Component\Messenger\Event\WorkerStartedEvent;
use Symfony\Component\Messenger\Exception\HandlerFailedException;
use Symfony\Component\Messenger\Exception\MessageDecodingFailedException;
use Symfony\Component\Messenger\Stamp\DelayStamp;
use Symfony\Component\Messenger\Stamp\HandledStamp;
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
    /** Rises with each correction that msgctl must be able to tell. The first release had none. */
    public const REVISION = 1;

    private ?Pipe $pipe = null;
    private ?Worker $worker = null;
    private bool $stopping = false;
    /** @var list<string> those that the worker reads, in order */
    private array $transports = [];

    /** @var array<string, mixed>|null from its arrival until its reply */
    private ?array $record = null;
    /** From when the worker has the record's message. */
    private ?Attempt $attempt = null;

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
            $this->pipe->write([
                'hello' => $this->protocol, 'revision' => self::REVISION, 'symfony' => self::symfonyVersion(), 'transports' => $this->transports,
            ] + ($this->inbox?->describe() ?? []));
        }, -4096);
        // These come first, so that no listener can hide an event by stopping its propagation.
        foreach ([WorkerMessageReceivedEvent::class, WorkerMessageHandledEvent::class, WorkerMessageFailedEvent::class] as $name) {
            $this->events->addListener($name, function (object $event): void { $this->observe($event); }, \PHP_INT_MAX);
        }
        $this->events->addListener(WorkerRunningEvent::class, function (): void { $this->finish(); }, \PHP_INT_MAX);
        $pid = getmypid();
        register_shutdown_function(function () use ($pid): void {
            if (null !== $this->record && getmypid() === $pid) { // not in a handler's fork
                $this->reportCrash();
            }
        });
    }

    public function isHandling(): bool
    {
        return null !== $this->attempt;
    }

    /** @return list<Envelope> the next message, if it is this transport's */
    public function receive(string $transport): array
    {
        $this->finish(); // in case no WorkerRunningEvent came
        if (null === $this->record && $transport === $this->transports[0] && !$this->stopping) {
            if (false === $record = $this->pipe->read()) {
                $this->worker->stop();
            }
            $this->record = $record ?: null;
        }
        if ($transport !== ($this->record['transport'] ?? null)) {
            return [];
        }

        try {
            $envelope = $this->decode();
        } catch (\Throwable $e) {
            $this->reply('undecodable', self::describe($e));

            return [];
        }
        $id = $this->record['id'];
        $this->attempt = new Attempt($envelope = $this->inbox->expect($this->record['inbox'], $envelope));

        return [$envelope->withoutAll(TransportMessageIdStamp::class)->with(new TransportMessageIdStamp(is_numeric($id) ? (int) $id : $id))];
    }

    /** @param 'retry'|'fail' $result */
    public function capture(string $result, Envelope $envelope): void
    {
        $this->attempt->sent = [$result, $envelope];
    }

    public function ack(): void
    {
        $this->attempt->calls[] = 'ack';
    }

    public function reject(): void
    {
        $this->attempt->calls[] = 'reject';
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

        return $envelope;
    }

    private function observe(object $event): void
    {
        match (true) {
            null === $this->attempt => null,
            $event instanceof WorkerMessageFailedEvent => $this->attempt->failed = $event,
            $event instanceof WorkerMessageHandledEvent => $this->attempt->handled = true,
            default => $this->attempt->received = $event,
        };
    }

    /** Replies once the worker is done with the message. Whatever is not a plain success keeps the message. */
    private function finish(): void
    {
        match (true) {
            null === $this->attempt => null,
            null !== $this->attempt->failed => $this->replyFailure($this->attempt->failed),
            $this->attempt->wasVetoed() => $this->reply('skipped', ['error' => 'a listener chose not to have the message handled']),
            !$this->attempt->succeeded() => $this->reply('crash', ['error' => 'Symfony\'s worker reported neither success nor failure'], last: true),
            // Its work may yet be rolled back.
            $this->connections->leftTransactionOpen() => $this->reply('crash', ['error' => 'the handler left a database transaction open'], last: true),
            default => $this->reply('ack', ['duplicate' => $this->inbox->wasDuplicate()], last: $this->connections->areSpoilt()),
        };
    }

    private function replyFailure(WorkerMessageFailedEvent $event): void
    {
        if ($this->inbox->wasTaken()) {
            $this->reply('unavailable', ['error' => 'another worker holds its inbox entry']);

            return;
        }
        $details = self::describe($event->getThrowable()) + [
            'sqlstates' => Connections::findSqlStates($event->getThrowable()),
            'progress' => $this->encodeProgress($event->getEnvelope()),
        ];
        if (null !== $outage = $this->connections->findOutage($event->getThrowable())) {
            $this->reply('unavailable', $details + ['broke' => Connections::BROKE === $outage], last: true);

            return;
        }

        // Without a failure transport Symfony would drop the message. msgctl keeps it, stamps and all.
        [$result, $sent] = $this->attempt->sent ?? ['fail', null];
        $target = $this->record['failure_transport'];
        $resend = match (true) {
            'retry' === $result => $this->encode($sent, $this->record['transport']),
            null !== $sent && $this->knows($target) => $this->encode($sent, $target),
            default => $this->encode($event->getEnvelope(), $this->record['transport']),
        };
        $this->reply($result, $details + ['resend' => $resend], last: $this->connections->areSpoilt());
    }

    /**
     * After an outage, which is no attempt, the handlers that have succeeded should still not run again.
     *
     * @return array<string, mixed>|null the message as it arrived, with the stamps of those handlers, if there are new ones
     */
    private function encodeProgress(Envelope $failed): ?array
    {
        [$arrived, $handled] = [$this->attempt->envelope, $this->inbox->afterFailure($failed)->all(HandledStamp::class)];
        if (\count($handled) <= \count($arrived->all(HandledStamp::class))) {
            return null;
        }

        return $this->encode($arrived->withoutAll(HandledStamp::class)->with(...$handled), $this->record['transport']);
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
        $this->record = $this->attempt = null;
        $this->inbox->forget();
        if ($last) {
            $this->stopping = true;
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

    private static function symfonyVersion(): string
    {
        $known = method_exists(InstalledVersions::class, 'getVersion') && InstalledVersions::isInstalled('symfony/messenger');

        return ($known ? InstalledVersions::getVersion('symfony/messenger') : null) ?? Kernel::VERSION;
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
