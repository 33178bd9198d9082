<?php

declare(strict_types=1);

namespace Msgctl\Doctrine;

use Doctrine\DBAL\Connection;
use Doctrine\DBAL\Exception\DriverException;
use Doctrine\Persistence\ConnectionRegistry;
use Msgctl\Protocol\Hello;
use Msgctl\Protocol\InboxEntry;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Exception\UnrecoverableMessageHandlingException;
use Symfony\Component\Messenger\Stamp\MessageIdStamp;

/**
 * Commits a message's inbox entry in one transaction with all that its handlers write to that connection.
 */
final class Inbox
{
    /**
     * The transaction is our own doing, so the server's limits on its length must not end it.
     * The keepalives make the server let go instead, if our own host is lost.
     *
     * This is sent together with the statements that follow it, so they find what they need in settings.
     */
    private const BEGIN_SQL = "SELECT set_config('msgctl.lock_timeout', current_setting('lock_timeout'), true),
        set_config('msgctl.enable_seqscan', current_setting('enable_seqscan'), true), set_config('msgctl.entry', '', true),
        set_config('lock_timeout', '5s', true), set_config('enable_seqscan', 'off', true),
        set_config('idle_in_transaction_session_timeout', '0', true),
        CASE WHEN current_setting('transaction_timeout', true) <> '0' THEN set_config('transaction_timeout', '0', true) END,
        set_config('tcp_keepalives_idle', '10', true), set_config('tcp_keepalives_interval', '2', true),
        set_config('tcp_keepalives_count', '5', true)";
    private const NOTE_PLACE_SQL = " RETURNING set_config('msgctl.entry', CAST(ctid AS text), true)";
    /** It finds the row by its place. Under SERIALIZABLE, reading an index or the table would conflict with every other worker's entry. */
    private const UNDO_SQL = "DELETE FROM %s WHERE ctid = CAST(nullif(current_setting('msgctl.entry'), '') AS tid)
        RETURNING txid_current(), set_config('lock_timeout', current_setting('msgctl.lock_timeout'), true),
        set_config('enable_seqscan', current_setting('msgctl.enable_seqscan'), true)";

    private Statements $statements;
    /** Of the message in hand, if it is ours to record. */
    private ?InboxEntry $entry = null;
    private bool $begun = false;
    private bool $open = false;
    private ?string $obstacle = null;
    private bool $duplicate = false;

    /**
     * @param list<string> $native  the transports that the application records itself, as from Symfony 8.2
     * @param list<string> $closing the buses that close the connection after each message
     */
    public function __construct(private ?ConnectionRegistry $doctrine, private array $native, private array $closing)
    {
        $this->statements = new Statements();
    }

    /** Tells msgctl what it needs in order to refuse an inbox that cannot work. */
    public function describeIn(Hello $hello): void
    {
        $connections = array_filter($this->doctrine?->getConnections() ?? [], static fn (Connection $c): bool => $c->isAutoCommit());
        $hello->connections = array_map('strval', array_keys($connections));
        $hello->native = $this->native;
        $hello->closing = $this->closing;
    }

    public function expect(?InboxEntry $entry, Envelope $envelope): Envelope
    {
        if (null === $entry || !$entry->native && !\in_array($entry->consumer, $this->native, true)) {
            $this->entry = $entry;

            return $envelope;
        }
        // If we recorded it too, the application would take it for a duplicate. Its inbox goes by the stamp.
        $lacksId = class_exists(MessageIdStamp::class) && null === $envelope->last(MessageIdStamp::class);

        return $lacksId ? $envelope->with(new MessageIdStamp($entry->id)) : $envelope;
    }

    public function forget(): void
    {
        $this->entry = $this->obstacle = null;
        $this->begun = $this->duplicate = false;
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

    /** Why the entry could not be taken, unless the message is to blame. */
    public function obstacle(): ?string
    {
        return $this->obstacle;
    }

    /** @param callable(): Envelope $dispatch */
    public function record(Envelope $envelope, callable $dispatch): Envelope
    {
        if (null === $this->entry || $this->begun) {
            return $dispatch();
        }

        /** @var Connection $db */
        $db = $this->doctrine->getConnection($this->entry->connection);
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

    /** Refuses a follow-up that would be sent although the transaction may yet roll back. */
    public function checkFollowUp(string $class, string $transport): void
    {
        if (!\in_array(preg_replace('/^messenger\.transport\./', '', $transport), $this->entry->transactional, true)) {
            throw new \LogicException(
                "$class is dispatched after the current bus, but transport \"$transport\" cannot commit with the inbox of "
                ."\"{$this->entry->consumer}\": give it an outbox on the connection \"{$this->entry->connection}\" in msgctl.yaml"
            );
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
            $this->duplicate = false === $transaction;
            if (!$this->duplicate) {
                $session = \WeakReference::create(Connections::native($db)); // which must not keep it open
                $envelope = $dispatch();
                $this->insertEntry($db, $transaction, reconnected: $session->get() !== Connections::native($db));
            }
        } catch (\Throwable $e) {
            if ($this->statements->wereLostIn($e)) {
                $this->obstacle = 'the application has deallocated the inbox\'s statements';
            }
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
     *
     * @return string|false the transaction's id, unless the inbox has the entry
     */
    private function lockEntry(Connection $db): string|false
    {
        try {
            $transaction = $this->statements->fetchOne($db, [
                self::BEGIN_SQL => [],
                $this->insertSql('true').self::NOTE_PLACE_SQL => [$this->entry->consumer, $this->entry->id],
                sprintf(self::UNDO_SQL, $this->entry->table) => [],
            ]);
        } catch (DriverException $e) {
            $this->obstacle = match (true) {
                '55P03' === $e->getSQLState() => 'another worker holds its inbox entry',
                1 === preg_match('/^(?:42|3F)/', (string) $e->getSQLState()) => 'the inbox cannot be used: '.$e->getMessage(),
                default => null,
            };

            throw $e;
        }

        return false === $transaction ? false : (string) $transaction;
    }

    /** After an SQL error that a handler swallowed, this fails, where COMMIT would roll back without a word. */
    private function insertEntry(Connection $db, string $transaction, bool $reconnected): void
    {
        $key = [$this->entry->consumer, $this->entry->id];
        $intact = $this->statements->fetchOne($db, [$this->insertSql('txid_current() = ?').' RETURNING 1' => [...$key, $transaction]]);
        if (1 !== $db->getTransactionNestingLevel()) {
            throw new \LogicException('A handler left a transaction of its own open, so the inbox\'s was rolled back.');
        }
        if ($intact) {
            return;
        }
        $inTransaction = Connections::isInTransaction($db);
        if ('committed' === $db->fetchOne('SELECT txid_status(?)', [$transaction])) { // by a handler
            if ($reconnected) {
                throw new UnrecoverableMessageHandlingException(
                    'A handler committed the inbox\'s transaction and then closed the connection, so its later writes may be undone. '
                    .'A retry would repeat the earlier ones.'
                );
            }
            $inTransaction || $db->executeStatement('BEGIN');
            $db->executeStatement($this->insertSql('true'), $key);

            return;
        }

        throw $inTransaction
            ? new \LogicException('A handler rolled back the inbox\'s transaction or closed its connection, so all its work was undone.')
            : new UnrecoverableMessageHandlingException(
                'A handler rolled back the inbox\'s transaction, and what it wrote after that is committed. A retry would write it again.'
            );
    }

    private function insertSql(string $condition): string
    {
        return "INSERT INTO {$this->entry->table} (consumer, message_id, handled_at)
            SELECT ?, ?, date_trunc('second', now() AT TIME ZONE 'UTC') WHERE $condition ON CONFLICT (consumer, message_id) DO NOTHING";
    }
}
