<?php

declare(strict_types=1);

namespace Msgctl\Doctrine;

use Doctrine\DBAL\Connection;
use Doctrine\DBAL\Connections\PrimaryReadReplicaConnection;
use Msgctl\Worker\Launch;

/**
 * Tells whether a failure came from a database that is unwell.
 */
final class Health
{
    /** The server that failed does not answer, or it is starting, stopping, full or read-only. */
    public const UNWELL = 'unwell';
    /** A connection has broken, and its server is well. */
    public const LOST = 'lost';
    /** A transaction has lost to another. */
    public const CONFLICT = 'conflict';

    /** @var array<string, bool> whether each connection that is no home was writable, when this process first saw it open */
    private array $writable = [];

    public function __construct(private Connections $connections, private Launch $launch)
    {
    }

    /** @return self::UNWELL|self::LOST|self::CONFLICT|null null if the database is not to blame */
    public function diagnose(\Throwable $error): ?string
    {
        $symptoms = Symptom::allOf($error);
        $all = $this->connections->all();
        $broken = array_filter($all, [Probe::class, 'isBroken']);
        foreach ($broken as $connection) {
            $connection->close(); // so that listeners get a new one
            $symptoms[] = Symptom::LOST;
        }
        $findings = array_map(fn (string $symptom): ?string => $this->confirm($symptom, $all, $broken), array_unique($symptoms));

        return current(array_intersect([self::UNWELL, self::LOST, self::CONFLICT], $findings)) ?: null;
    }

    /** @return list<string> the connections that this process now sees writable for the first time */
    public function findWritable(): array
    {
        $found = [];
        foreach ($this->connections->all() as $name => $connection) {
            $name = (string) $name;
            $isOnReplica = $connection instanceof PrimaryReadReplicaConnection && !$connection->isConnectedToPrimary();
            if (isset($this->writable[$name]) || $isOnReplica || $this->shouldBeWritable($name)) {
                continue;
            }
            $isWritable = Probe::isWritable($connection);
            if (null !== $isWritable) {
                $this->writable[$name] = $isWritable;
            }
            if ($isWritable) {
                $found[] = $name;
            }
        }

        return $found;
    }

    /**
     * @param array<string, Connection> $all
     * @param array<string, Connection> $broken
     */
    private function confirm(string $symptom, array $all, array $broken): ?string
    {
        $open = array_filter($all, static fn (Connection $connection): bool => $connection->isConnected());
        $homes = array_intersect_key($all, array_flip($this->launch->setup()->homes));
        // DBAL closes a connection that it knows to be lost.
        $closed = array_diff_key($homes + array_intersect_key($all, $this->writable), $open);

        return match ($symptom) {
            Symptom::UNREACHABLE => self::UNWELL,
            Symptom::REFUSED => $this->anyIsUnwell(array_diff_key($homes, $open)) ? self::UNWELL : null,
            Symptom::LOST => $this->anyIsUnwell($broken ?: $closed) ? self::UNWELL : self::LOST,
            Symptom::CONFLICT => self::CONFLICT,
            Symptom::READ_ONLY => $this->confirmReadOnly($open),
            Symptom::FAULT => $this->anyIsUnwell($open) ? self::UNWELL : null,
        };
    }

    /**
     * A connection that was never writable is a replica's, and writing to it is the handler's mistake.
     *
     * @param array<string, Connection> $open
     */
    private function confirmReadOnly(array $open): ?string
    {
        $meant = array_filter($open, fn (int|string $name): bool => $this->shouldBeWritable((string) $name), \ARRAY_FILTER_USE_KEY);
        if ($this->anyIsUnwell($meant)) {
            return self::UNWELL;
        }
        // After a failover, an old session may be on a standby, or have ended, while a new one reaches the primary.
        $isStale = static fn (Connection $connection): bool => true !== Probe::isWritable($connection);

        return array_filter($meant, $isStale) ? self::LOST : null;
    }

    /**
     * A refusal counts on a home, where Symfony's own worker could not even have claimed the message.
     *
     * @param array<string, Connection> $connections
     */
    private function anyIsUnwell(array $connections): bool
    {
        foreach ($connections as $name => $connection) {
            $isUnwell = match (Probe::examine($connection)) {
                Symptom::UNREACHABLE => true,
                Symptom::READ_ONLY => $this->shouldBeWritable((string) $name),
                Symptom::REFUSED => \in_array((string) $name, $this->launch->setup()->homes, true),
                null => false,
            };
            if ($isUnwell) {
                return true;
            }
        }

        return false;
    }

    private function shouldBeWritable(string $name): bool
    {
        $setup = $this->launch->setup();

        return \in_array($name, $setup->homes, true) || \in_array($name, $setup->writable, true) || ($this->writable[$name] ?? false);
    }
}
