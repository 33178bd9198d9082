<?php

declare(strict_types=1);

namespace App\Trial;

use Doctrine\DBAL\Connection;
use Symfony\Component\EventDispatcher\Attribute\AsEventListener;
use Symfony\Component\Messenger\Attribute\AsMessageHandler;
use Symfony\Component\Messenger\Event\WorkerMessageReceivedEvent;
use Symfony\Component\Messenger\Exception\UnrecoverableMessageHandlingException;
use Symfony\Component\Messenger\Stamp\RedeliveryStamp;

#[AsMessageHandler]
#[AsEventListener(WorkerMessageReceivedEvent::class, 'received')]
final class OrderHandler
{
    private int $attempt = 0;

    public function __construct(private Connection $db)
    {
    }

    public function received(WorkerMessageReceivedEvent $event): void
    {
        $this->attempt = RedeliveryStamp::getRetryCountFromEnvelope($event->getEnvelope()) + 1;
        if ('unavailable' === ($event->getEnvelope()->getMessage()->do ?? null) && !is_file('up')) {
            Note::add('attempts', "unavailable $this->attempt");
            $event->shouldHandle(false);
        }
    }

    public function __invoke(Order $order): void
    {
        \in_array($order->do, ['record', 'write'], true) || Note::add('attempts', "$order->do $this->attempt");
        match ($order->do) {
            'record' => $this->db->insert('effects', ['effect' => $order->text]),
            'write' => $this->db->executeQuery('SELECT write(?)', [$order->text]),
            'keep' => file_put_contents('kept', $order->text),
            'retry' => throw new \RuntimeException('boom'),
            'fail' => throw new UnrecoverableMessageHandlingException('never'),
            'die' => posix_kill(getmypid(), 9),
            'hang' => array_map(static fn (): mixed => exec('echo $$ >> children; exec sleep 600'), range(1, 9)),
            default => null,
        };
    }
}
