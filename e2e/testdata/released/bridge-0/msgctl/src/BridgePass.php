<?php

// Written by msgctl setup-bridge, which overwrites any change.

declare(strict_types=1);

namespace Msgctl;

use Psr\Container\ContainerInterface;
use Symfony\Component\DependencyInjection\Argument\IteratorArgument;
use Symfony\Component\DependencyInjection\Compiler\CompilerPassInterface;
use Symfony\Component\DependencyInjection\Compiler\ServiceLocatorTagPass;
use Symfony\Component\DependencyInjection\ContainerBuilder;
use Symfony\Component\DependencyInjection\Definition;
use Symfony\Component\DependencyInjection\Reference;
use Symfony\Component\Messenger\Middleware\MiddlewareInterface;

/**
 * Wires the bridge in. Outside msgctl:bridge, all that it adds only passes calls on.
 */
final class BridgePass implements CompilerPassInterface
{
    private const CONSUME_COMMAND = 'console.command.messenger_consume_messages';
    private const SENDING_LISTENERS = [
        'retry' => 'messenger.retry.send_failed_message_for_retry_listener',
        'fail' => 'messenger.failure.send_failed_message_to_failure_transport_listener',
    ];

    public function process(ContainerBuilder $container): void
    {
        if (!$container->hasDefinition(self::CONSUME_COMMAND)) {
            return;
        }

        $serializers = self::serializers($container);
        $stacks = self::stacks($container);
        [$bridge, $inbox] = [new Reference('msgctl.bridge'), new Reference('msgctl.inbox')];
        $doctrine = new Reference('doctrine', ContainerBuilder::NULL_ON_INVALID_REFERENCE);
        $container->setDefinition('msgctl.inbox', self::define(Inbox::class, [
            $doctrine,
            array_values(array_filter(array_map('strval', array_keys($serializers)), static fn (string $name): bool => $container->has(".messenger.transport.$name.inbox"))),
            array_keys(array_filter($stacks, static fn (array $stack): bool => (bool) preg_grep('/doctrine_close_connection|DoctrineCloseConnection/', array_map('strval', $stack)))),
        ]));
        $container->setDefinition('msgctl.bridge', self::define(Bridge::class, [
            Bridge::PROTOCOL, // as it was when this container was built, so that a stale cache shows
            ServiceLocatorTagPass::register($container, $serializers),
            new Reference('event_dispatcher'),
            self::define(Connections::class, [$doctrine]),
            $inbox,
        ]));

        $command = clone $container->getDefinition(self::CONSUME_COMMAND);
        $command->replaceArgument(1, self::add($container, 'receivers', Receivers::class, [$bridge], ContainerInterface::class));
        $command->clearTag('console.command')->addTag('console.command', ['command' => 'msgctl:bridge', 'description' => 'Handle messages for msgctl, which starts this command']);
        $container->setDefinition('msgctl.command', $command);

        foreach (self::SENDING_LISTENERS as $result => $id) {
            if ($container->hasDefinition($id)) {
                $listener = $container->getDefinition($id);
                $listener->replaceArgument(0, self::add($container, "senders.$result", CapturingSenders::class, [$bridge, $listener->getArgument(0), $result], ContainerInterface::class));
            }
        }

        $batches = self::add($container, 'middleware.batch', BatchMiddleware::class, [$bridge], MiddlewareInterface::class);
        $followUps = self::add($container, 'middleware.follow_up', FollowUpMiddleware::class, [$inbox, new Reference('messenger.senders_locator')], MiddlewareInterface::class);
        $first = self::add($container, 'middleware.inbox', InboxMiddleware::class, [$inbox, new Reference("$followUps.inner")], MiddlewareInterface::class);
        foreach ($stacks as $id => $stack) {
            $stack = self::insertBefore('send_message', $followUps, self::insertBefore('handle_message', $batches, $stack));
            $container->getDefinition($id)->replaceArgument(0, new IteratorArgument([$first, ...$stack]));
        }
    }

    /** @return array<string, Reference[]> the middleware of each bus */
    private static function stacks(ContainerBuilder $container): array
    {
        $stacks = [];
        foreach (array_keys($container->findTaggedServiceIds('messenger.bus')) as $id) {
            if (($stack = $container->getDefinition($id)->getArguments()[0] ?? null) instanceof IteratorArgument) {
                $stacks[$id] = $stack->getValues();
            }
        }

        return $stacks;
    }

    /** @return array<string, Reference> the serializer of each transport */
    private static function serializers(ContainerBuilder $container): array
    {
        $serializers = [];
        foreach ($container->findTaggedServiceIds('messenger.receiver') as $id => $tags) {
            $serializer = $container->getDefinition($id)->getArguments()[2] ?? null;
            if (isset($tags[0]['alias']) && $serializer instanceof Reference) {
                $serializers[$tags[0]['alias']] = $serializer;
            }
        }

        return $serializers;
    }

    /**
     * @param Reference[] $stack
     *
     * @return Reference[]
     */
    private static function insertBefore(string $name, Reference $middleware, array $stack): array
    {
        $edited = [];
        foreach ($stack as $reference) {
            if (str_contains((string) $reference, "middleware.$name")) {
                $edited[] = $middleware;
            }
            $edited[] = $reference;
        }

        return $edited;
    }

    /** @param list<mixed> $arguments */
    private static function define(string $class, array $arguments): Definition
    {
        return (new Definition($class, $arguments))->setFile(\dirname(__DIR__).'/classes.php');
    }

    /**
     * Registers a service, and returns it under its interface: lint:container cannot load our classes to check their types.
     *
     * @param list<mixed> $arguments
     */
    private static function add(ContainerBuilder $container, string $name, string $class, array $arguments, string $interface): Reference
    {
        $container->setDefinition("msgctl.$name.inner", self::define($class, $arguments));
        $container->setDefinition("msgctl.$name", (new Definition($interface, [[new Reference("msgctl.$name.inner")]]))->setFactory('current'));

        return new Reference("msgctl.$name");
    }
}
