<?php

declare(strict_types=1);

namespace App\Trial;

use App\Priority\PriorityStamp;
use Doctrine\Persistence\ManagerRegistry;
use Symfony\Component\Console\Event\ConsoleCommandEvent;
use Symfony\Component\Console\Event\ConsoleSignalEvent;
use Symfony\Component\Console\Output\OutputInterface;
use Symfony\Component\EventDispatcher\EventSubscriberInterface;
use Symfony\Component\Messenger\Event;
use Symfony\Component\Messenger\MessageBusInterface;
use Symfony\Contracts\Service\ResetInterface;

final class Listener implements EventSubscriberInterface, ResetInterface
{
    private int $idle = 0;
    private ?OutputInterface $output = null;

    public function __construct(private MessageBusInterface $bus, private ManagerRegistry $doctrine)
    {
    }

    /** @return array<string, mixed> */
    public static function getSubscribedEvents(): array
    {
        return [
            Event\WorkerMessageReceivedEvent::class => 'received',
            Event\WorkerMessageHandledEvent::class => 'handled',
            Event\WorkerMessageFailedEvent::class => ['failed', -200],
            Event\WorkerRunningEvent::class => 'running',
            'console.signal' => 'signalled',
            'console.command' => 'commanded',
        ];
    }

    public function commanded(ConsoleCommandEvent $event): void
    {
        $this->output = $event->getOutput();
    }

    public function signalled(ConsoleSignalEvent $event): void
    {
        Note::add('signals', (string) $event->getHandlingSignal());
    }

    public function received(Event\WorkerMessageReceivedEvent $event): void
    {
        $this->alert('received');
        getenv('WARN') && $this->output->writeln('a warning, as Monolog writes it');
        if ('veto' === ($event->getEnvelope()->getMessage()->do ?? null) && 1 === Note::add('vetoes', 'veto')) {
            $event->shouldHandle(false);
        }
    }

    public function handled(Event\WorkerMessageHandledEvent $event): void
    {
        $this->alert('handled');
        Note::add('events', "handled {$event->getReceiverName()} {$event->getEnvelope()->getMessage()->do}");
    }

    public function failed(Event\WorkerMessageFailedEvent $event): void
    {
        $this->alert('failed');
        Note::add('events', ($event->willRetry() ? 'retried' : 'failed')." {$event->getReceiverName()} {$event->getEnvelope()->getMessage()->do}");
    }

    /** Gives messenger:consume an --until-empty. */
    public function running(Event\WorkerRunningEvent $event): void
    {
        $this->idle = $event->isWorkerIdle() ? $this->idle + 1 : 0;
        if (getenv('UNTIL_EMPTY') && $this->idle > 2) {
            $event->getWorker()->stop();
        }
    }

    private function alert(string $on): void
    {
        getenv('ALERTS') && $this->bus->dispatch(new Order('record', "alert $on"), [new PriorityStamp('now')]);
    }

    /** It also clears the entity manager, as DoctrineBundle does. */
    public function reset(): void
    {
        $this->doctrine->getManager()->clear();
        Note::add('resets', 'reset');
        if (is_file('die-after') && unlink('die-after')) {
            posix_kill(getmypid(), 9);
        }
    }
}
