<?php

// Written by msgctl setup-bridge, which overwrites any change.

declare(strict_types=1);

namespace Msgctl;

use Doctrine\DBAL\Connection;
use Doctrine\DBAL\Exception\DriverException;
use Doctrine\Persistence\ConnectionRegistry;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Exception\UnrecoverableMessageHandlingException;
use Symfony\Component\Messenger\Stamp\HandledStamp;
use Symfony\Component\Messenger\Stamp\MessageIdStamp;

/**
 * Commits a message's inbox entry in one transaction with all that its handlers write to that connection.
 *
 * @phpstan-type Entry array{connection: string, table: string, consumer: string, id: string, native: bool, transactional: list<string>|null}
 */
final class Inbox
{
    /** @var Entry|null of the message in hand, if it is ours to record */
    private ?array $entry = null;
    /** @var list<HandledStamp> those that it arrived with */
    private array $handled = [];
    private bool $begun = false;
    private bool $open = false;
    private bool $taken = false;
    private bool $duplicate = false;

    /**
     * @param list<string> $native  the transports that the application records itself, as from Symfony 8.2
     * @param list<string> $closing the buses that close the connection after each message
     */
    public function __construct(private ?ConnectionRegistry $doctrine, private array $native, private array $closing)
    {
    }

    /** @return array<string, list<string>> what msgctl needs in order to refuse an inbox that cannot work */
    public function describe(): array
    {
        $connections = array_filter($this->doctrine?->getConnections() ?? [], static fn (Connection $c): bool => $c->isAutoCommit());

        return ['native' => $this->native, 'closing' => $this->closing, 'connections' => array_map('strval', array_keys($connections))];
    }

    /** @param Entry|null $entry */
    public function expect(?array $entry, Envelope $envelope): Envelope
    {
        [$this->entry, $this->handled] = [$entry, $envelope->all(HandledStamp::class)];
        $this->begun = $this->duplicate = $this->taken = false;
        if (null === $entry || !$entry['native'] && !\in_array($entry['consumer'], $this->native, true)) {
            return $envelope;
        }

        // If we recorded it too, the application would take it for a duplicate. Its inbox goes by the stamp.
        $this->entry = null;

        return class_exists(MessageIdStamp::class) && null === $envelope->last(MessageIdStamp::class) ? $envelope->with(new MessageIdStamp($entry['id'])) : $envelope;
    }

    public function forget(): void
    {
        $this->entry = null;
    }

    public function hasEntry(): bool
    {
        return null !== $this->entry;
    }

    public function isOpen(): bool
    {
        return $this->open;
    }

    public function wasDuplicate(): bool
    {
        return $this->duplicate;
    }

    /** Whether another worker held the entry for longer than we wait. */
    public function wasTaken(): bool
    {
        return $this->taken;
    }

    /** @param callable(): Envelope $dispatch */
    public function record(Envelope $envelope, callable $dispatch): Envelope
    {
        if (null === $this->entry || $this->begun) {
            return $dispatch();
        }

        /** @var Connection $db */
        $db = $this->doctrine->getConnection($this->entry['connection']);
        // The handlers' own transactions now nest, and one that they roll back must not doom ours.
        $savepoints = !method_exists($db, 'getNestTransactionsWithSavepoints') || $db->getNestTransactionsWithSavepoints();
        $savepoints || $db->setNestTransactionsWithSavepoints(true);
        $this->begun = $this->open = true;
        try {
            return $this->transact($db, $envelope, $dispatch);
        } finally {
            $this->open = false;
            $savepoints || $db->isTransactionActive() || $db->setNestTransactionsWithSavepoints(false);
        }
    }

    /** A rollback has undone the handlers that succeeded, so a retry must not skip them. */
    public function afterFailure(Envelope $envelope): Envelope
    {
        return null === $this->entry ? $envelope : $envelope->withoutAll(HandledStamp::class)->with(...$this->handled);
    }

    /** Refuses a follow-up that would be sent although the transaction may yet roll back. */
    public function checkFollowUp(string $class, string $transport): void
    {
        if (!\in_array(preg_replace('/^messenger\.transport\./', '', $transport), $this->entry['transactional'] ?? [], true)) {
            throw new \LogicException(sprintf(
                '%s is dispatched after the current bus, but transport "%s" cannot commit with the inbox of "%s": route it to a doctrine:// transport on the connection "%s", and relay from there',
                $class, $transport, $this->entry['consumer'], $this->entry['connection'],
            ));
        }
    }

    /** @param callable(): Envelope $dispatch */
    private function transact(Connection $db, Envelope $envelope, callable $dispatch): Envelope
    {
        if ($db->isTransactionActive()) {
            throw new \LogicException('A transaction was open before the inbox began its own.');
        }
        try {
            // Without auto-commit, a handler that closes the connection gets another transaction, which can be rolled back too.
            $db->isConnected() || $db->executeStatement('SELECT 1');
            $db->setAutoCommit(false);
            $db->beginTransaction();
            $transaction = $this->lockEntry($db);
            if (!$this->duplicate = false === $transaction) {
                $session = \WeakReference::create(Connections::native($db)); // which must not keep it open
                $envelope = $dispatch();
                $this->insertEntry($db, $transaction, reconnected: $session->get() !== Connections::native($db));
            }
        } catch (\Throwable $e) {
            try {
                for ($level = $db->getTransactionNestingLevel(); $level > 0; --$level) {
                    $db->rollBack();
                }
                $db->setAutoCommit(true);
            } catch (\Throwable) {
                $db->close();
                $db->setAutoCommit(true);
            }

            throw $e;
        }
        $db->setAutoCommit(true); // which commits

        return $envelope;
    }

    /**
     * Keeps other workers from the entry until the transaction ends, and waits a while for one that holds it.
     * The row is deleted again, or a handler's own COMMIT would record a message that has not finished.
     * The keepalives make the server let go if our own host is lost.
     *
     * @return string|false the transaction's id, unless the inbox has the entry
     */
    private function lockEntry(Connection $db): string|false
    {
        $key = [$this->entry['consumer'], $this->entry['id']];
        $lockTimeout = $db->fetchOne("SELECT current_setting('lock_timeout'), set_config('lock_timeout', '5s', true),
            set_config('tcp_keepalives_idle', '10', true), set_config('tcp_keepalives_interval', '2', true), set_config('tcp_keepalives_count', '5', true)");
        try {
            $inserted = $db->executeStatement($this->insertSql('true'), $key);
        } catch (DriverException $e) {
            $this->taken = '55P03' === $e->getSQLState();

            throw $e;
        }

        return $inserted ? (string) $db->fetchOne("WITH gone AS (DELETE FROM {$this->entry['table']} WHERE consumer = ? AND message_id = ?)
            SELECT txid_current(), set_config('lock_timeout', ?, true)", [...$key, $lockTimeout]) : false;
    }

    /** After an SQL error that a handler swallowed, this fails, where COMMIT would roll back without a word. */
    private function insertEntry(Connection $db, string $transaction, bool $reconnected): void
    {
        $key = [$this->entry['consumer'], $this->entry['id']];
        $intact = $db->executeStatement($this->insertSql('txid_current() = ?'), [...$key, $transaction]);
        if (1 !== $db->getTransactionNestingLevel()) {
            throw new \LogicException('A handler left a transaction of its own open, so the inbox\'s was rolled back.');
        }
        if ($intact) {
            return;
        }
        $inTransaction = Connections::isInTransaction($db);
        if ('committed' === $db->fetchOne('SELECT txid_status(?)', [$transaction])) { // by a handler
            if ($reconnected) {
                throw new UnrecoverableMessageHandlingException('A handler committed the inbox\'s transaction and then closed the connection, so its later writes may be undone. A retry would repeat the earlier ones.');
            }
            $inTransaction || $db->executeStatement('BEGIN');
            $db->executeStatement($this->insertSql('true'), $key);

            return;
        }

        throw $inTransaction
            ? new \LogicException('A handler rolled back the inbox\'s transaction or closed its connection, so all its work was undone.')
            : new UnrecoverableMessageHandlingException('A handler rolled back the inbox\'s transaction, and what it wrote after that is committed. A retry would write it again.');
    }

    private function insertSql(string $condition): string
    {
        return "INSERT INTO {$this->entry['table']} (consumer, message_id, handled_at) SELECT ?, ?, date_trunc('second', now() AT TIME ZONE 'UTC')
            WHERE $condition ON CONFLICT (consumer, message_id) DO NOTHING";
    }
}
