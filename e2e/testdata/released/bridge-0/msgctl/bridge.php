<?php

// Written by msgctl setup-bridge, which overwrites any change.

declare(strict_types=1);

use Symfony\Component\DependencyInjection\Compiler\PassConfig;
use Symfony\Component\DependencyInjection\ContainerBuilder;

// Adds the console command msgctl:bridge, through which msgctl runs this application's handlers.
// It is Symfony's own messenger:consume, reading from a pipe. Start at src/Bridge.php.

require_once __DIR__.'/classes.php';
if (!class_exists(Msgctl\BridgePass::class, false)) {
    require __DIR__.'/src/BridgePass.php';
}

return static function (ContainerBuilder $container): void {
    // After MessengerPass, whose work it builds on.
    $container->addCompilerPass(new Msgctl\BridgePass(), PassConfig::TYPE_BEFORE_OPTIMIZATION, -500);
};
