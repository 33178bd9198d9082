<?php

declare(strict_types=1);

namespace Msgctl\DependencyInjection;

use Symfony\Component\DependencyInjection\Argument\ServiceClosureArgument;
use Symfony\Component\DependencyInjection\Argument\ServiceLocatorArgument;
use Symfony\Component\DependencyInjection\ContainerBuilder;
use Symfony\Component\DependencyInjection\Definition;
use Symfony\Component\DependencyInjection\Reference;
use Symfony\Component\DependencyInjection\ServiceLocator;

/**
 * Reads from a container what its transports are.
 */
final class Transports
{
    public const PREFIX = 'messenger.transport.';

    /** @return array<string, Definition> those that a factory makes from a DSN, by name, whether they are decorated or not */
    public static function find(ContainerBuilder $container): array
    {
        $transports = [];
        foreach ($container->getDefinitions() as $id => $definition) {
            $options = $definition->getArguments()[1] ?? null;
            $isMade = \is_array($definition->getFactory()) && 'createTransport' === $definition->getFactory()[1];
            $name = \is_array($options) ? $options['transport_name'] ?? null : null;
            $name ??= str_starts_with($id, self::PREFIX) ? substr($id, \strlen(self::PREFIX)) : null;
            if ($isMade && null !== $name && $container->has(self::PREFIX.$name)) {
                $transports[$name] = $definition;
            }
        }

        return $transports;
    }

    /** @return list<string> */
    public static function names(ContainerBuilder $container): array
    {
        return array_map('strval', array_keys(self::find($container)));
    }

    /** @return list<string> those that the application records in an inbox of its own, as from Symfony 8.2 */
    public static function withOwnInbox(ContainerBuilder $container): array
    {
        $hasInbox = static fn (string $name): bool => $container->has('.'.self::PREFIX."$name.inbox");

        return array_values(array_filter(self::names($container), $hasInbox));
    }

    /** @return array<string, Reference> the services of a locator, or none if it is not one of the container's own making */
    public static function inLocator(ContainerBuilder $container, mixed $locator): array
    {
        if ($locator instanceof Reference && $container->has((string) $locator)) {
            $locator = self::isDecorated($container, (string) $locator) ? null : $container->findDefinition((string) $locator);
        }
        $services = match (true) {
            $locator instanceof ServiceLocatorArgument => $locator->getValues(),
            $locator instanceof Definition && ServiceLocator::class === $locator->getClass() => $locator->getArguments()[0] ?? null,
            default => null,
        };
        $references = [];
        foreach (\is_array($services) ? $services : [] as $name => $service) {
            $references[$name] = $service instanceof ServiceClosureArgument ? $service->getValues()[0] : $service;
        }

        return array_filter($references, static fn (mixed $service): bool => $service instanceof Reference);
    }

    private static function isDecorated(ContainerBuilder $container, string $id): bool
    {
        $decorates = static fn (Definition $definition): bool => $id === ($definition->getDecoratedService()[0] ?? null);

        return (bool) array_filter($container->getDefinitions(), $decorates);
    }
}
