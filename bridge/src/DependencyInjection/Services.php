<?php

declare(strict_types=1);

namespace Msgctl\DependencyInjection;

use Symfony\Component\DependencyInjection\Argument\ServiceClosureArgument;
use Symfony\Component\DependencyInjection\Compiler\ServiceLocatorTagPass;
use Symfony\Component\DependencyInjection\ContainerBuilder;
use Symfony\Component\DependencyInjection\Definition;
use Symfony\Component\DependencyInjection\Reference;

/**
 * Adds the bundle's services to a container.
 */
final class Services
{
    public function __construct(private ContainerBuilder $container)
    {
    }

    public static function id(string $class): string
    {
        return 'msgctl.'.strtolower(preg_replace('/(?<=[a-z])(?=[A-Z])/', '_', substr(strrchr($class, '\\'), 1)));
    }

    public static function ref(string $class): Reference
    {
        return new Reference(self::id($class));
    }

    /** @return list<Reference> */
    public static function refs(string ...$classes): array
    {
        return array_map([self::class, 'ref'], $classes);
    }

    public static function optional(string $id): Reference
    {
        return new Reference($id, ContainerBuilder::NULL_ON_INVALID_REFERENCE);
    }

    /**
     * Registers the one service of a class.
     *
     * @param list<mixed> $arguments
     * @param string      $type      what the service's users expect, if they are not the bundle's own
     */
    public function add(string $class, array $arguments, string $type = \stdClass::class): Definition
    {
        return $this->container->setDefinition(self::id($class), self::define($class, $arguments, $type));
    }

    /**
     * The copies that setup-bridge writes are outside Composer's autoloading. The container is then never told the class,
     * because lint:container could not load it, and a debug container would include its file too early.
     *
     * @param list<mixed> $arguments
     */
    public static function define(string $class, array $arguments, string $type = \stdClass::class): Definition
    {
        $loader = \dirname(__DIR__, 2).'/classes.php';
        if (!is_file($loader)) {
            return new Definition($class, $arguments);
        }
        $reflection = (new Definition(\ReflectionClass::class, [$class]))->setFile($loader);

        return (new Definition($type, $arguments))->setFactory([$reflection, 'newInstance']);
    }

    public function listen(string $class, string $event, string $method, int $priority): void
    {
        $this->container->getDefinition(self::id($class))
            ->addTag('kernel.event_listener', ['event' => $event, 'method' => $method, 'priority' => $priority]);
    }

    /** @param array<string, Reference> $references */
    public function locator(array $references): Reference
    {
        return ServiceLocatorTagPass::register($this->container, $references);
    }

    /** @return ServiceClosureArgument|null null if there is no such service */
    public function lazy(string $id): ?ServiceClosureArgument
    {
        return $this->container->has($id) ? new ServiceClosureArgument(new Reference($id)) : null;
    }
}
