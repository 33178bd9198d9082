<?php

declare(strict_types=1);

// The libraries come from Composer, from the file that SYMFONY_AUTOLOAD names, or from Debian's packages.
error_reporting(E_ALL & ~E_DEPRECATED);
if (is_file($file = getenv('SYMFONY_AUTOLOAD') ?: __DIR__.'/vendor/autoload.php')) {
    require_once $file;
} else {
    require_once 'Symfony/Bundle/FrameworkBundle/autoload.php';
    require_once 'Doctrine/DBAL/autoload.php';
    require_once 'Doctrine/Persistence/autoload.php';
    foreach (['Console', 'Dotenv', 'Messenger', 'Yaml'] as $component) {
        require_once "Symfony/Component/$component/autoload.php";
    }
}

spl_autoload_register(static function (string $class): void {
    if (str_starts_with($class, 'App\\') && is_file($file = __DIR__.'/src/'.strtr(substr($class, 4), '\\', '/').'.php')) {
        require $file;
    }
});
