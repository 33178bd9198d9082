<?php

declare(strict_types=1);

// The libraries come from Composer, or else from Debian's packages.
require_once is_file(__DIR__.'/vendor/autoload.php') ? __DIR__.'/vendor/autoload.php' : __DIR__.'/debian.php';

spl_autoload_register(static function (string $class): void {
    if (str_starts_with($class, 'App\\') && is_file($file = __DIR__.'/src/'.strtr(substr($class, 4), '\\', '/').'.php')) {
        require $file;
    }
});
