<?php

declare(strict_types=1);

use Msgctl\MsgctlBundle;
use Symfony\Component\DependencyInjection\ContainerBuilder;

// Adds msgctl's bundle to the application, with no change to bundles.php or composer.json.

require_once __DIR__.'/classes.php';

return static function (ContainerBuilder $container): void {
    (new MsgctlBundle())->build($container);
};
