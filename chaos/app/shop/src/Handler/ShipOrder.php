<?php

declare(strict_types=1);

namespace App\Handler;

use App\OrderPlaced;
use Doctrine\DBAL\Connection;
use Symfony\Component\EventDispatcher\Attribute\AsEventListener;
use Symfony\Component\Messenger\Attribute\AsMessageHandler;
use Symfony\Component\Messenger\Event\WorkerMessageReceivedEvent;
use Symfony\Component\Messenger\Stamp\RedeliveryStamp;

/** Keeps the ledger as handler.php does, and throws where that answers "retry". Its row must exist once. */
#[AsMessageHandler]
#[AsEventListener(WorkerMessageReceivedEvent::class, 'received')]
final class ShipOrder
{
    private int $attempt = 0;

    public function __construct(private Connection $db)
    {
    }

    public function received(WorkerMessageReceivedEvent $event): void
    {
        $this->attempt = RedeliveryStamp::getRetryCountFromEnvelope($event->getEnvelope()) + 1;
    }

    public function __invoke(OrderPlaced $order): void
    {
        $this->db->insert('shipments', ['n' => $order->n]);
        $throws = 0 === $order->n % 997 || (0 === $order->n % 101 && 1 === $this->attempt);
        file_put_contents('../ledger', "$order->n - $this->attempt app ".($throws ? 'retry' : 'ack')."\n", \FILE_APPEND);
        if ($throws) {
            throw new \RuntimeException('not this time');
        }
    }
}
