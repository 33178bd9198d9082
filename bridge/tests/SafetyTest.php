<?php

declare(strict_types=1);

namespace Msgctl\Tests;

use Msgctl\Fork\Safety;
use PHPUnit\Framework\TestCase;

final class SafetyTest extends TestCase
{
    public function testOnlyKnownExtensionsAreTrusted(): void
    {
        $loaded = ['Core', 'PDO', 'Zend OPcache', 'grpc', 'xdebug', 'Xdebug', 'blackfire', 'apcu'];

        self::assertSame(['grpc', 'xdebug', 'blackfire', 'apcu'], Safety::unknown($loaded));
    }
}
