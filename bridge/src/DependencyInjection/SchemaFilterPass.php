<?php

declare(strict_types=1);

namespace Msgctl\DependencyInjection;

use Msgctl\Doctrine\SchemaFilter;
use Symfony\Component\DependencyInjection\Compiler\CompilerPassInterface;
use Symfony\Component\DependencyInjection\ContainerBuilder;

/**
 * Gives each of Doctrine's connections the SchemaFilter. DoctrineBundle combines it with the application's own filters.
 */
final class SchemaFilterPass implements CompilerPassInterface
{
    public function process(ContainerBuilder $container): void
    {
        $inboxes = OwnSettings::of($container)->inboxTables();
        if (!Transports::withOwnInbox($container)) { // whose table is Doctrine's to make
            $inboxes[] = 'messenger_inbox';
        }
        $filter = (new Services($container))->add(SchemaFilter::class, [$inboxes]);
        if (!$container->hasParameter('doctrine.connections')) {
            $filter->addTag('doctrine.dbal.schema_filter');

            return;
        }
        foreach (array_keys($container->getParameter('doctrine.connections')) as $name) {
            $filter->addTag('doctrine.dbal.schema_filter', ['connection' => $name]);
        }
    }
}
