<?php

declare(strict_types=1);

namespace App\Full;

use Doctrine\DBAL\Connection;
use Symfony\Component\Messenger\Attribute\AsMessageHandler;
use Symfony\Component\Messenger\Handler\Acknowledger;
use Symfony\Component\Messenger\Handler\BatchHandlerInterface;
use Symfony\Component\Messenger\Handler\BatchHandlerTrait;

/** Writes one row for every fifty views. */
#[AsMessageHandler]
final class CountViews implements BatchHandlerInterface
{
    use BatchHandlerTrait;

    public function __construct(private Connection $db)
    {
    }

    public function __invoke(ProductViewed $view, ?Acknowledger $ack = null): mixed
    {
        return $this->handle($view, $ack);
    }

    private function getBatchSize(): int
    {
        return 50;
    }

    /** @param list<array{ProductViewed, Acknowledger}> $jobs */
    private function process(array $jobs): void
    {
        $this->db->insert('view_counts', ['views' => \count($jobs)]);
        foreach ($jobs as [, $ack]) {
            $ack->ack();
        }
    }
}
