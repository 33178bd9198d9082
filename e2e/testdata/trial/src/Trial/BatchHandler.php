<?php

declare(strict_types=1);

namespace App\Trial;

use Doctrine\DBAL\Connection;
use Symfony\Component\Messenger\Attribute\AsMessageHandler;
use Symfony\Component\Messenger\Handler\Acknowledger;
use Symfony\Component\Messenger\Handler\BatchHandlerInterface;
use Symfony\Component\Messenger\Handler\BatchHandlerTrait;

#[AsMessageHandler]
final class BatchHandler implements BatchHandlerInterface
{
    use BatchHandlerTrait;

    public function __construct(private Connection $db)
    {
    }

    public function __invoke(Batched $message, ?Acknowledger $ack = null): mixed
    {
        if ('throw' === $message->do) {
            throw new \RuntimeException('thrown');
        }

        return $this->handle($message, $ack);
    }

    /** @param list<array{Batched, Acknowledger}> $jobs */
    private function process(array $jobs): void
    {
        Note::add('batches', (string) \count($jobs));
        if (array_filter($jobs, static fn (array $job): bool => 'nack-all' === $job[0]->do)) {
            foreach ($jobs as [, $ack]) {
                $ack->nack(new \RuntimeException('nacked'));
            }

            throw new \RuntimeException('raised');
        }
        foreach ($jobs as [$message, $ack]) {
            $run = Note::add('runs', "batch $message->do");
            match ($message->do) {
                'die' => posix_kill(getmypid(), 9),
                'exit' => exit(0),
                'raise' => throw new \RuntimeException('raised'),
                'hang' => array_map(sleep(...), [600, 600]), // the signal of a stop ends one sleep
                default => null,
            };
            if ('nack' === $message->do || 'once' === $message->do && 1 === $run) {
                $ack->nack(new \RuntimeException('nacked'));
                continue;
            }
            try {
                $this->db->insert('bad-sql' === $message->do ? 'missing' : 'effects', ['effect' => "batch $message->do"]);
                $ack->ack();
            } catch (\Doctrine\DBAL\Exception $e) {
                $ack->nack($e);
            }
        }
    }
}
