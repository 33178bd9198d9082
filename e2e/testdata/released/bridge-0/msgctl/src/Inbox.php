<?php

// Written by msgctl setup-bridge, which overwrites any change.

declare(strict_types=1);

namespace Msgctl;

use Doctrine\DBAL\Connection;
use Doctrine\DBAL\Exception\DriverException;
use Doctrine\Persistence\ConnectionRegistry;
use Symfony\Component\Messenger\Envelope;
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
        $row = "{$this->entry['table']} WHERE consumer = ? AND message_id = ? AND xmin::text = ?";
        $key = [$this->entry['consumer'], $this->entry['id']];
        $version = false;
        try {
            $db->beginTransaction();
            $version = $this->insert($db, $key);
            if (!$this->duplicate = false === $version) {
                $envelope = $dispatch();
                // After an SQL error that a handler swallowed, this fails, where COMMIT would roll back without a word.
                if (1 !== $db->getTransactionNestingLevel() || !$db->fetchOne("SELECT 1 FROM $row", [...$key, $version])) {
                    throw new \LogicException('A handler ended the transaction that holds the inbox entry, or left one of its own open.');
                }
            }
        } catch (\Throwable $e) {
            try {
                while ($db->isTransactionActive()) {
                    $db->rollBack();
                }
            } catch (\Throwable) {
                $db->close();
            }
            // If a handler's plain COMMIT took the entry along, the retry would be skipped.
            false === $version || $db->executeStatement("DELETE FROM $row", [...$key, $version]);

            throw $e;
        }
        $db->commit();

        return $envelope;
    }

    /**
     * Waits a while for a worker that is handling a duplicate. The keepalives make the server let go if our own host is lost.
     *
     * @param array{string, string} $key
     *
     * @return string|false the row's version, unless it was there
     */
    private function insert(Connection $db, array $key): string|false
    {
        $lockTimeout = $db->fetchOne("SELECT current_setting('lock_timeout'), set_config('lock_timeout', '5s', true),
            set_config('tcp_keepalives_idle', '10', true), set_config('tcp_keepalives_interval', '2', true), set_config('tcp_keepalives_count', '5', true)");
        try {
            return $db->fetchOne("INSERT INTO {$this->entry['table']} (consumer, message_id, handled_at) VALUES (?, ?, date_trunc('second', now() AT TIME ZONE 'UTC'))
                ON CONFLICT (consumer, message_id) DO NOTHING RETURNING xmin::text, set_config('lock_timeout', ?, true)", [...$key, $lockTimeout]);
        } catch (DriverException $e) {
            $this->taken = '55P03' === $e->getSQLState();

            throw $e;
        }
    }
}
