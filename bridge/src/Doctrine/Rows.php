<?php

declare(strict_types=1);

namespace Msgctl\Doctrine;

use Psr\Container\ContainerInterface;
use Symfony\Component\Messenger\Bridge\Doctrine\Transport\DoctrineReceivedStamp;
use Symfony\Component\Messenger\Bridge\Doctrine\Transport\DoctrineTransport;
use Symfony\Component\Messenger\Envelope;

/**
 * Does to the rows of Symfony's Doctrine transport what that transport offers no call for.
 */
final class Rows
{
    public function __construct(private ContainerInterface $transports, private Connections $connections)
    {
    }

    /** @return array<string, mixed> */
    public static function configurationOf(DoctrineTransport $transport): array
    {
        return (fn (): array => $this->connection->getConfiguration())->call($transport);
    }

    /** Gives back a row that Symfony's worker has claimed. Otherwise it would hide for redeliver_timeout. */
    public function release(string $name, Envelope $envelope): void
    {
        $id = $envelope->last(DoctrineReceivedStamp::class)?->getId();
        $transport = null !== $id && $this->transports->has($name) ? $this->transports->get($name) : null;
        if ($transport instanceof DoctrineTransport) {
            ['connection' => $connection, 'table_name' => $table] = self::configurationOf($transport);
            $this->connections->all()[$connection]->executeStatement("UPDATE $table SET delivered_at = NULL WHERE id = ?", [$id]);
        }
    }
}
