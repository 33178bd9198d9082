<?php

// Written by msgctl setup-bridge, which overwrites any change.

declare(strict_types=1);

namespace Msgctl;

use Doctrine\DBAL\Exception\ConnectionException;
use Doctrine\DBAL\Exception\DriverException;
use Doctrine\Persistence\ConnectionRegistry;
use Doctrine\Persistence\ManagerRegistry;

/**
 * Tells what state a message has left Doctrine in, if the application uses it.
 */
final class Connections
{
    /** A connection that was open no longer works. The message itself may have broken it. */
    public const BROKE = 'broke';
    /** No connection could be made. */
    public const DOWN = 'down';

    public function __construct(private ?ConnectionRegistry $doctrine)
    {
    }

    /** @return self::BROKE|self::DOWN|null whether an error is the database's, and so should cost no retry */
    public function findOutage(?\Throwable $error): ?string
    {
        $failedToConnect = false;
        for (; null !== $error; $error = $error->getPrevious()) {
            $failedToConnect = $failedToConnect || $error instanceof ConnectionException;
        }
        foreach ($this->doctrine?->getConnections() ?? [] as $connection) {
            $wasOpen = $connection->isConnected();
            try {
                if ($wasOpen || $failedToConnect) {
                    $connection->executeQuery($connection->getDatabasePlatform()->getDummySelectSQL());
                }
            } catch (\Throwable $e) {
                // An aborted transaction refuses the query too, and is the handler's own fault.
                if (!$e instanceof DriverException || '25P02' !== $e->getSQLState()) {
                    return $wasOpen ? self::BROKE : self::DOWN;
                }
            }
        }

        // DBAL closes a connection that it knows to be lost, so a new one may have worked just now.
        return $failedToConnect ? self::BROKE : null;
    }

    public function leftTransactionOpen(): bool
    {
        foreach ($this->doctrine?->getConnections() ?? [] as $connection) {
            // DBAL does not count a transaction that plain SQL began.
            $native = $connection->isConnected() && method_exists($connection, 'getNativeConnection') ? $connection->getNativeConnection() : null;
            if ($connection->isAutoCommit() && ($connection->isTransactionActive() || $native instanceof \PDO && $native->inTransaction())) {
                return true;
            }
        }

        return false;
    }

    /** Whether later messages would fail through no fault of theirs. Symfony 5.4 cannot always reopen an entity manager. */
    public function areSpoilt(): bool
    {
        foreach ($this->doctrine instanceof ManagerRegistry ? $this->doctrine->getManagers() : [] as $manager) {
            if (method_exists($manager, 'isOpen') && !$manager->isOpen()) {
                return true;
            }
        }

        return $this->leftTransactionOpen();
    }
}
