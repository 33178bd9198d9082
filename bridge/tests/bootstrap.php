<?php

declare(strict_types=1);

// The libraries are Debian's, and come from the include path.
$libraries = ['Symfony/Bundle/FrameworkBundle', 'Symfony/Component/Messenger', 'Symfony/Component/Yaml', 'Doctrine/DBAL'];
foreach ([...$libraries, 'Symfony/Component/Messenger/Bridge/Doctrine'] as $library) {
    require_once "$library/autoload.php";
}

spl_autoload_register(static function (string $class): void {
    if (str_starts_with($class, 'Msgctl\\')) {
        require dirname(__DIR__).'/src/'.strtr(substr($class, strlen('Msgctl\\')), '\\', '/').'.php';
    }
});
