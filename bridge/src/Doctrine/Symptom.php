<?php

declare(strict_types=1);

namespace Msgctl\Doctrine;

use Doctrine\DBAL\Exception\ConnectionException;
use Doctrine\DBAL\Exception\ConnectionLost;
use Msgctl\Errors;

/**
 * Says what an error suggests about its database. Only a probe can tell whether the server is really unwell.
 */
final class Symptom
{
    /** A server did not answer a new connection, or said that it is starting, stopping or full. */
    public const UNREACHABLE = 'unreachable';
    /** A server has answered a new connection with a lasting refusal, such as "no such database". */
    public const REFUSED = 'refused';
    public const LOST = 'lost';
    /** A deadlock, or a serialization failure. */
    public const CONFLICT = 'conflict';
    public const READ_ONLY = 'read-only';
    /** The server has reported a fault of its own, such as a full disk. One statement can bring that about too. */
    public const FAULT = 'fault';

    // libpq gives no SQLSTATE for an error of the connection itself, so only its words tell these apart.
    private const CONNECTING = '/connection to server .* failed|could not connect to server|could not translate host name/';
    private const ANSWERED = '/\b(?!SQLSTATE)\p{Lu}{5,}\s?:\s\s|fe_sendauth|certificate|not support SSL|channel binding/u';
    private const BUSY = '/database system is|too many (?:clients|connections)|connection slots'
        .'|max_\w+|_timeout|cannot connect to server|server login has been failing|shutting down/'; // these are PgBouncer's
    private const BROKEN = '/server closed the connection|no connection to the server|terminating connection|SSL SYSCALL'
        .'|SSL connection has been closed|could not (?:send|receive) data|server conn crashed|query_wait_timeout/';
    private const MYSQL_REFUSALS = [1044, 1045, 1049];

    /** @return list<string> of an error and of all that led to it */
    public static function allOf(\Throwable $error): array
    {
        $symptoms = [];
        foreach (Errors::causes($error) as $cause) {
            $symptoms[] = self::of($cause);
        }

        return array_values(array_unique(array_filter($symptoms)));
    }

    private static function of(\Throwable $error): ?string
    {
        $isDatabases = $error instanceof \PDOException || $error instanceof \Doctrine\DBAL\Driver\Exception;
        if (!$isDatabases) {
            return null;
        }
        $state = (string) ($error instanceof \PDOException ? $error->errorInfo[0] ?? '' : $error->getSQLState());
        $text = $error->getMessage();
        $isClients = \in_array($state, ['', 'HY000', '08006'], true);

        return match (true) {
            $error instanceof ConnectionLost => self::LOST,
            $error instanceof ConnectionException, $isClients && preg_match(self::CONNECTING, $text) => self::ofConnecting($error),
            $isClients && preg_match(self::BROKEN, $text), 1 === preg_match('/^(?:08(?!P01)|57P|25P0[34])/', $state) => self::LOST,
            str_starts_with($state, '40') => self::CONFLICT,
            '25006' === $state => self::READ_ONLY,
            1 === preg_match('/^(?:53|58|XX|F0)/', $state) => self::FAULT,
            default => null,
        };
    }

    private static function ofConnecting(\Throwable $error): string
    {
        $text = $error->getMessage();
        if (!preg_match(self::CONNECTING, $text) && preg_match(self::BROKEN, $text)) {
            return self::LOST;
        }
        $isAnswered = preg_match(self::ANSWERED, $text) || \in_array($error->getCode(), self::MYSQL_REFUSALS, true);
        $withoutNames = preg_replace('/"[^"]*"/', '', $text);

        return $isAnswered && !preg_match(self::BUSY, $withoutNames) ? self::REFUSED : self::UNREACHABLE;
    }
}
