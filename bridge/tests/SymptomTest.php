<?php

declare(strict_types=1);

namespace Msgctl\Tests;

use Msgctl\Doctrine\Symptom;
use PHPUnit\Framework\TestCase;

final class SymptomTest extends TestCase
{
    private const CONNECTING = 'SQLSTATE[08006] [7] connection to server at "db", port 5432 failed: ';

    /** @dataProvider errors */
    public function testErrorHasItsSymptom(string $state, string $text, ?string $want): void
    {
        $error = new \PDOException($text);
        $error->errorInfo = [$state, 7, $text];

        $this->assertSame((array) $want, Symptom::allOf(new \RuntimeException('The application wraps it.', 0, $error)));
    }

    /** @return iterable<array{string, string, string|null}> */
    public static function errors(): iterable
    {
        yield ['08006', self::CONNECTING.'Connection refused', Symptom::UNREACHABLE];
        yield ['08006', self::CONNECTING.'timeout expired', Symptom::UNREACHABLE];
        yield ['08006', self::CONNECTING.'server closed the connection unexpectedly', Symptom::UNREACHABLE];
        yield ['08006', self::CONNECTING.'FATAL:  the database system is starting up', Symptom::UNREACHABLE];
        yield ['08006', self::CONNECTING.'FATAL:  sorry, too many clients already', Symptom::UNREACHABLE];
        yield ['08006', self::CONNECTING.'FATAL:  no more connections allowed (max_client_conn)', Symptom::UNREACHABLE];
        yield ['08006', self::CONNECTING.'FATAL:  database "tenant_7" does not exist', Symptom::REFUSED];
        yield ['08006', self::CONNECTING.'FATAL:  database "shop_timeout" does not exist', Symptom::REFUSED];
        yield ['08006', self::CONNECTING.'FATAL:  password authentication failed for user "app"', Symptom::REFUSED];
        yield ['08006', self::CONNECTING.'fe_sendauth: no password supplied', Symptom::REFUSED];
        yield ['08006', self::CONNECTING.'server does not support SSL, but SSL was required', Symptom::REFUSED];
        yield ['08006', self::CONNECTING.'SSL error: certificate verify failed', Symptom::REFUSED];
        yield ['HY000', 'General error: 7 no connection to the server', Symptom::LOST];
        yield ['57P01', 'FATAL:  terminating connection due to administrator command', Symptom::LOST];
        yield ['HY000', 'General error: 7 number of parameters must be between 0 and 65535', null];
        yield ['40P01', 'ERROR:  deadlock detected', Symptom::CONFLICT];
        yield ['40001', 'ERROR:  could not serialize access', Symptom::CONFLICT];
        yield ['25006', 'ERROR:  cannot execute INSERT in a read-only transaction', Symptom::READ_ONLY];
        yield ['53100', 'ERROR:  could not extend file', Symptom::FAULT];
        yield ['XX000', 'ERROR:  bad input', Symptom::FAULT];
        yield ['57014', 'ERROR:  canceling statement due to statement timeout', null];
        yield ['P0001', 'ERROR:  no connection to the server', null];
        yield ['23505', 'ERROR:  duplicate key value', null];
    }

    public function testOnlyADatabasesErrorHasOne(): void
    {
        $this->assertSame([], Symptom::allOf(new \RuntimeException('could not connect to server')));
    }
}
