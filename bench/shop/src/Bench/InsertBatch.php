<?php

declare(strict_types=1);

namespace App\Bench;

use App\Message\OrderPlaced;
use Doctrine\DBAL\Connection;
use Symfony\Component\Messenger\Handler\Acknowledger;
use Symfony\Component\Messenger\Handler\BatchHandlerInterface;
use Symfony\Component\Messenger\Handler\BatchHandlerTrait;

/** Writes each batch of 50 with one statement. */
final class InsertBatch implements BatchHandlerInterface
{
    use BatchHandlerTrait;

    public function __construct(private Connection $db)
    {
    }

    public function __invoke(OrderPlaced $order, ?Acknowledger $ack = null): mixed
    {
        return $this->handle($order, $ack);
    }

    private function getBatchSize(): int
    {
        return 50;
    }

    /** @param list<array{OrderPlaced, Acknowledger}> $jobs */
    private function process(array $jobs): void
    {
        $this->db->executeStatement('INSERT INTO peer_handled (n) VALUES '.implode(',', array_map(fn (array $job): string => "({$job[0]->n})", $jobs)));
        foreach ($jobs as [, $ack]) {
            $ack->ack();
        }
    }
}
