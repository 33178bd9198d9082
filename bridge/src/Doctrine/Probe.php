<?php

declare(strict_types=1);

namespace Msgctl\Doctrine;

use Doctrine\DBAL\Connection;

/**
 * Asks a connection's server how it is. It uses a new connection, since the application's may be broken or in an aborted transaction.
 */
final class Probe
{
    /** It is given too little memory for its rows, so the server has to write a temporary file. That fails if its disk is full. */
    private const SQL = "SELECT current_setting('transaction_read_only') FROM set_config('work_mem', '64kB', true) little,
        LATERAL (SELECT count(*) FROM generate_series(length(little), 20000)) spilled WHERE spilled.count > 0";

    /** @return string|null a Symptom, or null if the server is well */
    public static function examine(Connection $connection): ?string
    {
        $params = $connection->getParams();
        try {
            $fresh = $connection->getDriver()->connect(['persistent' => false] + ($params['primary'] ?? $params));
        } catch (\Throwable $e) {
            return \in_array(Symptom::REFUSED, Symptom::allOf($e), true) ? Symptom::REFUSED : Symptom::UNREACHABLE;
        }
        try {
            return Connections::isPostgres($connection) && 'on' === $fresh->query(self::SQL)->fetchOne() ? Symptom::READ_ONLY : null;
        } catch (\Throwable $e) {
            $isOwnLimit = str_contains($e->getMessage(), 'temp_file_limit');

            return Symptom::allOf($e) && !$isOwnLimit ? Symptom::UNREACHABLE : null;
        }
    }

    /** Whether the driver has found the connection broken. This sends nothing. */
    public static function isBroken(Connection $connection): bool
    {
        $native = $connection->isConnected() && Connections::isPostgres($connection) ? Connections::native($connection) : null;

        return match (true) {
            $native instanceof \PDO => 'Bad connection.' === $native->getAttribute(\PDO::ATTR_CONNECTION_STATUS),
            $native instanceof \PgSql\Connection => \PGSQL_CONNECTION_BAD === pg_connection_status($native),
            default => false,
        };
    }

    /** @return bool|null whether the application's own session can write, or null if it cannot be asked just now */
    public static function isWritable(Connection $connection): ?bool
    {
        if (!$connection->isConnected() || !Connections::isPostgres($connection) || Connections::isInTransaction($connection)) {
            return null;
        }
        $native = Connections::native($connection); // so that the application's logs and middleware do not see it
        $sql = 'SHOW transaction_read_only';
        try {
            return 'off' === ($native instanceof \PDO ? $native->query($sql)->fetchColumn() : pg_fetch_row(@pg_query($native, $sql))[0]);
        } catch (\Throwable) {
            return null;
        }
    }
}
