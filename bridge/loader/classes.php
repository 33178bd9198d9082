<?php

declare(strict_types=1);

// Composer's autoloader comes before this one, so its copy of the bundle is used if it has one.
spl_autoload_register(static function (string $class): void {
    $file = __DIR__.'/src/'.strtr(substr($class, strlen('Msgctl\\')), '\\', '/').'.php';
    if (str_starts_with($class, 'Msgctl\\') && is_file($file)) {
        require $file;
    }
});
