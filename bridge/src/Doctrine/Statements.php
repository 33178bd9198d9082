<?php

declare(strict_types=1);

namespace Msgctl\Doctrine;

use Doctrine\DBAL\Connection;
use Doctrine\DBAL\Exception\DriverException;

/**
 * Runs statements that every message needs, in one round trip and with plans that the session keeps.
 */
final class Statements
{
    /** The SQLSTATE if the application has deallocated them. From then on, none is prepared. */
    private const GONE = '26000';

    /** @var \WeakMap<\PDO, array<string, string>|false> the name of each statement in a session, or false behind a pooler */
    private \WeakMap $names;
    private bool $mayPrepare = true;
    /** @var \WeakReference<\Throwable>|null weak, because its trace would keep the connection open */
    private ?\WeakReference $loss = null;

    public function __construct()
    {
        $this->names = new \WeakMap();
    }

    /**
     * @param array<string, list<string>> $statements each with its parameters
     *
     * @return mixed the first value that the last statement returns, or false
     */
    public function fetchOne(Connection $db, array $statements): mixed
    {
        $pdo = Connections::native($db);
        if (!$pdo instanceof \PDO) { // PHP's other driver takes one statement at a time
            $values = array_map([$db, 'fetchOne'], array_keys($statements), $statements);

            return end($values);
        }
        $calls = [];
        foreach ($statements as $sql => $parameters) {
            $name = $this->mayPrepare ? $this->names[$pdo][$sql] ?? null : null;
            $arguments = $parameters ? '('.implode(', ', array_fill(0, \count($parameters), '?')).')' : '';
            $calls[] = null === $name ? $sql : "EXECUTE $name$arguments";
        }
        $emulates = $pdo->getAttribute(\PDO::ATTR_EMULATE_PREPARES);
        $pdo->setAttribute(\PDO::ATTR_EMULATE_PREPARES, true); // which lets several statements have parameters
        try {
            $value = $db->fetchOne(implode('; ', $calls), array_merge(...array_values($statements)));
        } catch (DriverException $e) {
            if (self::GONE === $e->getSQLState()) {
                $this->mayPrepare = false;
                $this->loss = \WeakReference::create($e);
            }

            throw $e;
        } finally {
            $pdo->setAttribute(\PDO::ATTR_EMULATE_PREPARES, $emulates);
        }
        // Only now does the transaction have its locks, so that preparing cannot wait for one.
        foreach (array_intersect($calls, array_keys($statements)) as $sql) {
            if ($this->mayPrepare && $this->ownsSession($db, $pdo)) {
                $this->names[$pdo][$sql] = $this->prepare($db, $sql);
            }
        }

        return $value;
    }

    public function wereLostIn(\Throwable $error): bool
    {
        return $this->loss?->get() === $error;
    }

    /** A pooler may give the next transaction to another session. It tells its clients a process id of its own making. */
    private function ownsSession(Connection $db, \PDO $pdo): bool
    {
        $pid = method_exists($pdo, 'getPid') ? $pdo->getPid() : @$pdo->pgsqlGetPid();
        $this->names[$pdo] ??= (int) $db->fetchOne('SELECT pg_backend_pid()') === $pid ? [] : false;

        return false !== $this->names[$pdo];
    }

    /** @return string the statement's name */
    private function prepare(Connection $db, string $sql): string
    {
        $name = 'msgctl_'.bin2hex(random_bytes(8));
        $number = 0;
        $numbered = preg_replace_callback('/"[^"]*"(*SKIP)(*FAIL)|\?/', static function () use (&$number): string {
            return '$'.++$number;
        }, $sql);
        $db->executeStatement("PREPARE $name AS $numbered");

        return $name;
    }
}
