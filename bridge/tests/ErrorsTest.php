<?php

declare(strict_types=1);

namespace Msgctl\Tests;

use Msgctl\Errors;
use PHPUnit\Framework\TestCase;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Exception\HandlerFailedException;
use Symfony\Component\Messenger\Exception\UnrecoverableMessageHandlingException;

final class ErrorsTest extends TestCase
{
    public function testAnyHandlerCanForbidAnotherRun(): void
    {
        $envelope = new Envelope(new \stdClass());
        $never = new UnrecoverableMessageHandlingException('never');
        $plain = new \RuntimeException('plain');

        $this->assertTrue(Errors::isUnrecoverable($never));
        $this->assertTrue(Errors::isUnrecoverable(new HandlerFailedException($envelope, [$plain, $never])));
        $this->assertFalse(Errors::isUnrecoverable(new HandlerFailedException($envelope, [$plain])));
        $this->assertFalse(Errors::isUnrecoverable(new \RuntimeException('A handler has caught it.', 0, $never)));
    }

    public function testCausesOfEveryHandlerAreFoundOnce(): void
    {
        $first = new \RuntimeException('first', 0, new \RuntimeException('its cause'));
        $second = new \RuntimeException('second');
        $error = new HandlerFailedException(new Envelope(new \stdClass()), ['a' => $first, 'b' => $second]);

        $this->assertSame([$error, $second, $first, $first->getPrevious()], iterator_to_array(Errors::causes($error), false));
    }
}
