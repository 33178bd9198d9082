<?php

declare(strict_types=1);

namespace Msgctl\Doctrine;

use Doctrine\DBAL\Connection;
use Doctrine\DBAL\DriverManager;

/**
 * Finds out where the application's connections really lead. A middleware or a wrapper may change that, and no setting shows it.
 */
final class Places
{
    private const SERVER_SQL = 'SELECT current_database(), extract(epoch FROM pg_postmaster_start_time())::text';
    private const SCHEMA_SQL = 'SELECT coalesce(
        (SELECT nspname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE pg_class.oid = to_regclass(?)), current_schema())';

    public function __construct(private Connections $connections)
    {
    }

    /**
     * @param array<string, list<string>> $tables by connection, without a schema
     *
     * @return array<string, array<string, mixed>> for each connection that the application has
     */
    public function find(array $tables): array
    {
        $places = [];
        foreach (array_intersect_key($this->connections->all(), $tables) as $name => $connection) {
            try {
                $this->connections->moveToPrimary([(string) $name]);
                $places[$name] = $this->compare($connection, $tables[$name]);
            } catch (\Throwable $e) {
                $places[$name] = ['error' => $e::class]; // its message may quote the connection's settings
            }
        }

        return $places;
    }

    /**
     * msgctl makes a plain connection from the same settings, so only what differs from such a one matters.
     *
     * @param list<string> $tables
     *
     * @return array<string, mixed>
     */
    private function compare(Connection $live, array $tables): array
    {
        $params = $live->getParams();
        $params = ($params['primary'] ?? []) + array_diff_key($params, array_flip(['wrapperClass', 'primary', 'replica']));
        $server = $live->fetchNumeric(self::SERVER_SQL);
        $schemas = self::schemasOf($live, $tables);
        try {
            $plain = DriverManager::getConnection($params);
            $isSwitched = $plain->fetchNumeric(self::SERVER_SQL) !== $server;
            $schemas = array_diff_assoc($schemas, self::schemasOf($plain, $tables));
        } catch (\Throwable) { // a middleware may supply the password
            $isSwitched = false;
            $schemas = array_diff($schemas, ['public']);
        }

        return [
            'database' => $isSwitched ? $server[0] : $params['dbname'] ?? '',
            'switched' => $isSwitched,
            'schemas' => (object) array_filter($schemas),
        ];
    }

    /**
     * @param list<string> $tables
     *
     * @return array<string, string>
     */
    private static function schemasOf(Connection $connection, array $tables): array
    {
        $schemas = [];
        foreach ($tables as $table) {
            $schemas[$table] = (string) $connection->fetchOne(self::SCHEMA_SQL, [$table]);
        }

        return $schemas;
    }
}
