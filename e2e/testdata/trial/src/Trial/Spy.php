<?php

declare(strict_types=1);

namespace App\Trial;

use Symfony\Component\Console\Event\ConsoleEvent;
use Symfony\Component\EventDispatcher\EventSubscriberInterface;
use Symfony\Component\Messenger\Bridge\Amqp\Transport\AmqpReceivedStamp;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Event;
use Symfony\Component\Messenger\Stamp\TransportMessageIdStamp;

/** With SPY set, it writes down all that an application can observe of its worker. */
final class Spy implements EventSubscriberInterface
{
    private const FLAGS = ['limit', 'failure-limit', 'time-limit', 'memory-limit', 'bus', 'no-reset'];

    private bool $consumes = false;

    /** @return array<string, mixed> */
    public static function getSubscribedEvents(): array
    {
        return array_fill_keys(['console.command', 'console.error', 'console.terminate'], 'console') + array_fill_keys([
            Event\WorkerStartedEvent::class, Event\WorkerMessageReceivedEvent::class, Event\WorkerMessageHandledEvent::class,
            Event\WorkerMessageFailedEvent::class, Event\WorkerMessageRetriedEvent::class,
            Event\WorkerRunningEvent::class, Event\WorkerStoppedEvent::class,
        ], ['worker', -500]);
    }

    public function console(ConsoleEvent $event, string $name): void
    {
        $command = $event->getCommand()?->getName();
        $this->consumes = getenv('SPY') && !\in_array($command, ['msgctl:settings', 'trial'], true);
        if ($this->consumes) {
            $input = $event->getInput();
            $this->note($name, $command, $input->getArguments(), array_map([$input, 'getOption'], self::FLAGS), $input->isInteractive());
            $this->note('verbosity', $event->getOutput()->getVerbosity());
        }
    }

    public function worker(object $event, string $name): void
    {
        if (!$this->consumes || $event instanceof Event\WorkerRunningEvent && $event->isWorkerIdle()) {
            return;
        }
        $name = substr(strrchr($name, '\\'), 1);
        if ($event instanceof Event\WorkerStartedEvent) {
            $this->note($name, $event->getWorker()->getMetadata()->getTransportNames());
            foreach (['getenv' => getenv(), '_SERVER' => $_SERVER, '_ENV' => $_ENV] as $where => $variables) {
                ksort($variables);
                foreach (array_keys($variables) as $variable) {
                    $this->note($where, $variable, 'SHELL_VERBOSITY' === $variable ? $variables[$variable] : '');
                }
            }
        } elseif ($event instanceof Event\WorkerMessageRetriedEvent) { // whose envelope is the sender's, with the id of a new row
            $this->note($name, $event->getReceiverName(), $event->getEnvelope()->getMessage());
        } elseif ($event instanceof Event\AbstractWorkerMessageEvent) {
            $willRetry = $event instanceof Event\WorkerMessageFailedEvent && $event->willRetry();
            $this->note($name, $event->getReceiverName(), $event->getEnvelope()->getMessage(), $willRetry, self::stamps($event->getEnvelope()));
        } else {
            $this->note($name);
        }
    }

    /** @return array<string, mixed> */
    private static function stamps(Envelope $envelope): array
    {
        $stamps = array_map(static fn (): bool => true, $envelope->all());
        ksort($stamps);
        $stamps['type of id'] = get_debug_type($envelope->last(TransportMessageIdStamp::class)?->getId());
        $amqp = $envelope->last(AmqpReceivedStamp::class)?->getAmqpEnvelope();
        if (null !== $amqp) {
            $stamps['amqp'] = [$envelope->last(TransportMessageIdStamp::class)?->getId(), $amqp->getMessageId(), $amqp->getPriority()];
        }

        return $stamps;
    }

    private function note(mixed ...$facts): void
    {
        file_put_contents('observed', json_encode($facts)."\n", \FILE_APPEND);
    }
}
