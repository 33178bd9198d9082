<?php

declare(strict_types=1);

// Loads Debian's packages of Symfony and Doctrine. An application that uses Composer needs none of this.

namespace Composer;

require_once 'Symfony/Bundle/FrameworkBundle/autoload.php';
require_once 'Doctrine/DBAL/autoload.php';
require_once 'Doctrine/Persistence/autoload.php';
foreach (['Console', 'Dotenv', 'Messenger', 'Messenger/Bridge/Amqp', 'Messenger/Bridge/Doctrine', 'Messenger/Bridge/Redis', 'Yaml'] as $component) {
    require_once "Symfony/Component/$component/autoload.php";
}
foreach ('full' === getenv('APP_ENV') ? ['Lock', 'Mailer', 'RateLimiter', 'Scheduler'] : [] as $component) {
    require_once "Symfony/Component/$component/autoload.php";
}
if (stream_resolve_include_path('Symfony/Component/Cache/Traits/ValueWrapper.php')) { // Debian's class map misses it
    require_once 'Symfony/Component/Cache/Traits/ValueWrapper.php';
}

/** FrameworkBundle asks this class which of its optional features it may use. */
final class InstalledVersions
{
    public static function isInstalled(string $package, bool $includeDevRequirements = true): bool
    {
        return 'symfony/symfony' !== $package;
    }

    /** @return array{name: string} */
    public static function getRootPackage(): array
    {
        return ['name' => 'example/shop'];
    }
}
