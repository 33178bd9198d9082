<?php

declare(strict_types=1);

namespace Msgctl\Doctrine;

use Doctrine\DBAL\Connection;
use Doctrine\DBAL\Connections\PrimaryReadReplicaConnection;
use Doctrine\Persistence\ConnectionRegistry;
use Doctrine\Persistence\ManagerRegistry;

/**
 * Tells what state a message has left Doctrine in, if the application uses it.
 */
final class Connections
{
    public function __construct(private ?ConnectionRegistry $doctrine)
    {
    }

    /** @return array<string, Connection> */
    public function all(): array
    {
        return $this->doctrine?->getConnections() ?? [];
    }

    /**
     * Symfony's Doctrine transport does this by claiming a message, so handlers never read a replica that lags behind their message.
     *
     * @param list<string> $names
     */
    public function moveToPrimary(array $names): void
    {
        foreach ($this->all() as $name => $connection) {
            if ($connection instanceof PrimaryReadReplicaConnection && \in_array((string) $name, $names, true)) {
                $connection->ensureConnectedToPrimary();
            }
        }
    }

    /** The driver's own object, which is another one after a reconnect. */
    public static function native(Connection $connection): object
    {
        return method_exists($connection, 'getNativeConnection') ? $connection->getNativeConnection() : $connection->getWrappedConnection();
    }

    /** DBAL does not count a transaction that plain SQL began or ended, so this asks the driver. */
    public static function isInTransaction(Connection $connection): bool
    {
        $native = $connection->isConnected() ? self::native($connection) : null;

        return match (true) {
            $native instanceof \PDO => $native->inTransaction(),
            $native instanceof \PgSql\Connection => \PGSQL_TRANSACTION_IDLE !== self::statusOf($native),
            default => $connection->isTransactionActive(),
        };
    }

    /** DBAL leaves the end of each answer unread, and until that is read the connection counts as busy. */
    private static function statusOf(\PgSql\Connection $native): int
    {
        do {
            $unread = @pg_get_result($native);
        } while ($unread);

        return pg_transaction_status($native);
    }

    public static function isPostgres(Connection $connection): bool
    {
        $params = $connection->getParams();
        $driver = $params['primary']['driver'] ?? $params['driver'] ?? $params['driverClass'] ?? '';

        return (bool) preg_match('/pgsql|postgres/i', $driver);
    }

    public function leftTransactionOpen(): bool
    {
        foreach ($this->all() as $connection) {
            if ($connection->isAutoCommit() && ($connection->isTransactionActive() || self::isInTransaction($connection))) {
                return true;
            }
        }

        return false;
    }

    /** Whether a transaction is open that can no longer commit. */
    public function haveAbortedTransaction(): bool
    {
        foreach ($this->all() as $connection) {
            try {
                if (self::isInTransaction($connection)) {
                    $connection->executeQuery($connection->getDatabasePlatform()->getDummySelectSQL());
                }
            } catch (\Throwable) {
                return true;
            }
        }

        return false;
    }

    public function haveClosedManager(): bool
    {
        try {
            $managers = $this->doctrine instanceof ManagerRegistry ? $this->doctrine->getManagers() : [];
        } catch (\Throwable) { // one that cannot be built would be no better in a new process
            return false;
        }
        foreach ($managers as $manager) {
            if (method_exists($manager, 'isOpen') && !$manager->isOpen()) {
                return true;
            }
        }

        return false;
    }
}
