<?php

declare(strict_types=1);

namespace App\Trial;

use App\Priority\PriorityStamp;
use Doctrine\Persistence\ManagerRegistry;
use Symfony\Component\Messenger\Attribute\AsMessageHandler;
use Symfony\Component\Messenger\Exception;
use Symfony\Component\Messenger\MessageBusInterface;
use Symfony\Component\Messenger\Stamp\DispatchAfterCurrentBusStamp;

#[AsMessageHandler]
final class Second
{
    public function __construct(private ManagerRegistry $doctrine, private MessageBusInterface $bus)
    {
    }

    public function __invoke(Job $job): void
    {
        $run = Note::add('runs', $job->do);
        Note::add('pids', (string) getmypid());
        $db = $this->doctrine->getConnection();
        match (strtok($job->do, ' ')) {
            'fail' => throw new \RuntimeException("always \xe9", 7),
            'once' => $run > 1 || throw new \RuntimeException('once'),
            'recoverable' => $run > 5 || throw new Exception\RecoverableMessageHandlingException('later'),
            'unrecoverable' => throw new Exception\UnrecoverableMessageHandlingException('never'),
            'dispatch' => [
                $this->bus->dispatch(new Job('ok child'), [new PriorityStamp('medium')]),
                $this->bus->dispatch(new Job('ok after'), [new PriorityStamp('high'), new DispatchAfterCurrentBusStamp()]),
                $this->bus->dispatch(new Batched('ok inline')),
            ],
            'orm' => [$this->doctrine->getManager()->persist(new Effect("entity $job->do $run")), $run > 1 || throw new \RuntimeException('once')],
            'flush' => [$this->doctrine->getManager()->persist(new Effect("entity $job->do")), $this->doctrine->getManager()->flush()],
            'sql' => $db->executeQuery('SELECT 1 / 0'),
            'error' => \strlen(...[]),
            'delayed' => $this->bus->dispatch(new Batched('throw'), [new DispatchAfterCurrentBusStamp()]),
            'euro' => throw new \RuntimeException('5 € is too little'),
            'late' => usleep(2_400_000),
            'child' => exec('sleep 600'), // which would return if a signal ended it
            'deadlock' => $run > 4 || $db->executeStatement('DO $$ BEGIN RAISE deadlock_detected; END $$'),
            'commit-die' => [$db->executeStatement('BEGIN'), $db->executeStatement('COMMIT'), $run > 1 || posix_kill(getmypid(), 9)],
            'commit-ok' => [$db->executeStatement('BEGIN'), $db->executeStatement('COMMIT')],
            'commit-close' => [$db->executeStatement('COMMIT'), $db->close(), $db->insert('effects', ['effect' => 'undone']), $db->close()],
            'rollback' => $db->executeStatement('ROLLBACK'),
            'disconnect' => $db->close(),
            'echo' => print '{"id":"1","result":"retry"}'."\n".stream_get_contents(\STDIN),
            'exit' => exit(0),
            'exit127' => exit(127),
            'fatal' => eval('class Twice {} class Twice {}'),
            'memory' => [ini_set('memory_limit', '64M'), array_map(static fn (): string => str_repeat('x', 1 << 20), range(1, 100))],
            'background' => [exec('sleep 30 >/dev/null 2>&1 & echo $! >> children'), posix_kill(getmypid(), 9)],
            'stop' => $run > 1 || throw new Exception\StopWorkerException(),
            'close' => $this->doctrine->getManager()->close(),
            'open' => $db->beginTransaction(),
            'begin' => $db->executeStatement('BEGIN'),
            'commit' => [$db->executeStatement('COMMIT'), $run > 1 || throw new \RuntimeException('once')],
            'swallow' => self::swallow(static fn () => $db->executeQuery('SELECT 1 / 0')),
            'nested' => self::swallow(static fn () => $db->transactional(static fn () => $db->executeQuery('SELECT 1 / 0'))),
            'follow' => [
                $this->bus->dispatch(new Job('ok after'), [new PriorityStamp(strtok(' ')), new DispatchAfterCurrentBusStamp()]),
                $run > 1 || throw new \RuntimeException('once'),
            ],
            'break' => $db->executeQuery('SELECT pg_terminate_backend(pg_backend_pid())'),
            'die-after' => touch('die-after'),
            'kill' => posix_kill(getmypid(), 9),
            'wait' => self::await('go'),
            'where' => [Note::add(getenv('PLACES'), basename(getcwd())), usleep(50_000)],
            'version' => Note::add('versions', 'old code'),
            default => null,
        };
        'swallow' === $job->do || $db->insert('effects', ['effect' => "second $job->do"]);
    }

    private static function await(string $file): void
    {
        while (!file_exists($file)) {
            usleep(10_000);
        }
    }

    private static function swallow(callable $work): void
    {
        try {
            $work();
        } catch (\Exception) {
        }
    }
}
