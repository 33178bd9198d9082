<?php

// Written by msgctl setup-bridge, which overwrites any change.

declare(strict_types=1);

namespace Msgctl;

use Doctrine\DBAL\Connection;
use Doctrine\DBAL\Exception\ConnectionException;
use Doctrine\DBAL\Exception\DriverException;
use Doctrine\Persistence\ConnectionRegistry;
use Doctrine\Persistence\ManagerRegistry;

/**
 * Tells what state a message has left Doctrine in, if the application uses it.
 */
final class Connections
{
    /** A connection has broken, but its server is well. The message itself may be the cause. */
    public const BROKE = 'broke';
    /** A server takes no new connection. */
    public const DOWN = 'down';

    public function __construct(private ?ConnectionRegistry $doctrine)
    {
    }

    /** @return self::BROKE|self::DOWN|null whether an error has to do with a lost connection */
    public function findOutage(\Throwable $error): ?string
    {
        $failedToConnect = false;
        foreach (self::causes($error) as $cause) {
            // PDO reports a lost PostgreSQL connection with no SQLSTATE of its own, and DBAL does not always convert that.
            $failedToConnect = $failedToConnect || $cause instanceof ConnectionException
                || $cause instanceof \PDOException && ['HY000', 7] === \array_slice($cause->errorInfo ?? [], 0, 2);
        }
        // DBAL closes a connection that it knows to be lost, so a new one may work at once.
        $outage = $failedToConnect ? self::BROKE : null;
        foreach ($this->doctrine?->getConnections() ?? [] as $connection) {
            if (!$connection->isConnected() && !$failedToConnect || self::answers($connection)) {
                continue;
            }
            $connection->close();
            if (!self::answers($connection)) {
                return self::DOWN;
            }
            $outage = self::BROKE;
        }

        return $outage;
    }

    private static function answers(Connection $connection): bool
    {
        try {
            $connection->executeQuery($connection->getDatabasePlatform()->getDummySelectSQL());
        } catch (\Throwable $e) {
            // An aborted transaction refuses the query too, and is the handler's own fault.
            return $e instanceof DriverException && '25P02' === $e->getSQLState();
        }

        return true;
    }

    /** @return list<string> those of the database errors behind an error, for msgctl to classify */
    public static function findSqlStates(\Throwable $error): array
    {
        $states = [];
        foreach (self::causes($error) as $cause) {
            $states[] = $cause instanceof DriverException ? $cause->getSQLState() : ($cause instanceof \PDOException ? $cause->errorInfo[0] ?? null : null);
        }

        return array_values(array_unique(array_filter($states)));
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
            $native instanceof \PgSql\Connection => \PGSQL_TRANSACTION_IDLE !== pg_transaction_status($native),
            default => $connection->isTransactionActive(),
        };
    }

    public function leftTransactionOpen(): bool
    {
        foreach ($this->doctrine?->getConnections() ?? [] as $connection) {
            if ($connection->isAutoCommit() && ($connection->isTransactionActive() || self::isInTransaction($connection))) {
                return true;
            }
        }

        return false;
    }

    /** Whether a transaction is open that can no longer commit. */
    public function haveAbortedTransaction(): bool
    {
        foreach ($this->doctrine?->getConnections() ?? [] as $connection) {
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

    /** Whether later messages would fail through no fault of theirs. */
    public function areSpoilt(): bool
    {
        return $this->haveClosedManager() || $this->leftTransactionOpen();
    }

    /** Symfony 5.4 cannot always reopen an entity manager. */
    public function haveClosedManager(): bool
    {
        foreach ($this->doctrine instanceof ManagerRegistry ? $this->doctrine->getManagers() : [] as $manager) {
            if (method_exists($manager, 'isOpen') && !$manager->isOpen()) {
                return true;
            }
        }

        return false;
    }

    /** @return iterable<\Throwable> an error and all that led to it, in every handler that failed */
    private static function causes(?\Throwable $error): iterable
    {
        for (; null !== $error; $error = $error->getPrevious()) {
            yield $error;
            $wrapped = match (true) {
                method_exists($error, 'getWrappedExceptions') => $error->getWrappedExceptions(),
                method_exists($error, 'getNestedExceptions') => $error->getNestedExceptions(),
                default => [],
            };
            foreach (\array_slice($wrapped, 1) as $other) { // the first is also the previous one
                yield from self::causes($other);
            }
        }
    }
}
