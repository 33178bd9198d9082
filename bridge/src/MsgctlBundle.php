<?php

declare(strict_types=1);

namespace Msgctl;

use Msgctl\DependencyInjection\ApplicationPass;
use Msgctl\DependencyInjection\OutboxPass;
use Msgctl\DependencyInjection\SchemaFilterPass;
use Msgctl\DependencyInjection\SettingsPass;
use Msgctl\DependencyInjection\WorkerPass;
use Symfony\Component\DependencyInjection\Compiler\PassConfig;
use Symfony\Component\DependencyInjection\ContainerBuilder;
use Symfony\Component\HttpKernel\Bundle\Bundle;

/**
 * Lets msgctl run this application's handlers, and ask it for its settings. It also gives transports the outboxes of msgctl.yaml.
 *
 * Start reading at Worker\Intake for the first, at Application\SettingsCommand for the second, and at Outbox\OutboxSender for the third.
 */
final class MsgctlBundle extends Bundle
{
    /** Comes after the passes of a Kernel, which have -10000. */
    private const LATE = -20000;

    /** The loader of setup-bridge calls this too, so an application that has both calls it twice. */
    public function build(ContainerBuilder $container): void
    {
        if ($container->hasParameter('msgctl.release')) {
            return;
        }
        $container->setParameter('msgctl.release', Version::RELEASE);
        $container->addCompilerPass(new SchemaFilterPass(), PassConfig::TYPE_BEFORE_OPTIMIZATION, 10); // before DoctrineBundle's
        $container->addCompilerPass(new WorkerPass(), PassConfig::TYPE_BEFORE_OPTIMIZATION, self::LATE);
        $container->addCompilerPass(new ApplicationPass(), PassConfig::TYPE_BEFORE_OPTIMIZATION, self::LATE);
        $container->addCompilerPass(new OutboxPass(), PassConfig::TYPE_BEFORE_OPTIMIZATION, self::LATE);
        $container->addCompilerPass(new SettingsPass(), PassConfig::TYPE_BEFORE_REMOVING, self::LATE);
    }
}
