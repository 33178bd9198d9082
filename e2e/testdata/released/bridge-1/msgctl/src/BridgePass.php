<?php

// Written by msgctl setup-bridge, which overwrites any change.

declare(strict_types=1);

namespace Msgctl;

use Psr\Container\ContainerInterface;
use Symfony\Component\Console\Command\HelpCommand;
use Symfony\Component\DependencyInjection\Argument\IteratorArgument;
use Symfony\Component\DependencyInjection\Argument\ServiceClosureArgument;
use Symfony\Component\DependencyInjection\Compiler\CompilerPassInterface;
use Symfony\Component\DependencyInjection\Compiler\ServiceLocatorTagPass;
use Symfony\Component\DependencyInjection\ContainerBuilder;
use Symfony\Component\DependencyInjection\Definition;
use Symfony\Component\DependencyInjection\Reference;
use Symfony\Component\Messenger\Event\WorkerStartedEvent;
use Symfony\Component\Messenger\Handler\BatchHandlerInterface;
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
            $batch = self::add($container, 'batch', Batch::class, [self::batchHandlers($container)]),
            $limiters = self::add($container, 'limiters', Limiters::class, [
                new Reference('messenger.rate_limiter_locator', ContainerBuilder::NULL_ON_INVALID_REFERENCE), new Reference('event_dispatcher'),
            ], ContainerInterface::class),
            $release = self::addRelease($container),
        ]));
        $container->setDefinition('msgctl.settings', self::define(SettingsCommand::class, ['', new Reference('container.getenv'), $release], HelpCommand::class))
            ->addTag('console.command', ['command' => 'msgctl:settings', 'description' => 'Tell msgctl the settings, when it asks']);
        $container->setDefinition('msgctl.verbosity', self::define(Verbosity::class, []))
            ->addTag('kernel.event_listener', ['event' => 'console.command', 'method' => 'noteCommand'])
            ->addTag('kernel.event_listener', ['event' => WorkerStartedEvent::class, 'method' => 'restore']);

        $command = clone $container->getDefinition(self::CONSUME_COMMAND);
        $command->replaceArgument(1, self::add($container, 'receivers', Receivers::class, [$bridge], ContainerInterface::class));
        if (\array_key_exists(7, $command->getArguments())) { // from Symfony 6.2
            $command->replaceArgument(7, $limiters);
        }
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
        $first = self::add($container, 'middleware.inbox', InboxMiddleware::class, [$inbox, $followUps], MiddlewareInterface::class);
        $rollbacks = self::add($container, 'middleware.rollback', RollbackMiddleware::class, [$batch], MiddlewareInterface::class);
        foreach ($stacks as $id => $stack) {
            $stack = self::insertBefore('send_message', $followUps, self::insertBefore('handle_message', $batches, $stack));
            $container->getDefinition($id)->replaceArgument(0, new IteratorArgument([$first, $rollbacks, ...$stack]));
        }
    }

    private static function addRelease(ContainerBuilder $container): Reference
    {
        $signals = 'cache.messenger.restart_workers_signal';
        $release = self::add($container, 'release', Release::class, [
            '%kernel.project_dir%',
            $container->has($signals) ? new ServiceClosureArgument(new Reference($signals)) : null, // or every command would connect to it
        ]);
        $container->getDefinition((string) $release)->addTag('kernel.event_listener', ['event' => 'console.command', 'method' => 'noteStop']);

        return $release;
    }

    /** @return list<string> */
    private static function batchHandlers(ContainerBuilder $container): array
    {
        $classes = array_map(static fn (string $id): ?string => $container->getDefinition($id)->getClass(), array_keys($container->findTaggedServiceIds('messenger.message_handler')));

        return array_values(array_filter($classes, static fn (?string $class): bool => is_subclass_of((string) $class, BatchHandlerInterface::class)));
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

    /**
     * The container is never told the class: lint:container could not load it, and a debug container would include its file.
     *
     * @param list<mixed> $arguments
     * @param string      $type      what the service's users expect
     */
    private static function define(string $class, array $arguments, string $type = \stdClass::class): Definition
    {
        $reflection = (new Definition(\ReflectionClass::class, [$class]))->setFile(\dirname(__DIR__).'/classes.php');

        return (new Definition($type, $arguments))->setFactory([$reflection, 'newInstance']);
    }

    /** @param list<mixed> $arguments */
    private static function add(ContainerBuilder $container, string $name, string $class, array $arguments, string $type = \stdClass::class): Reference
    {
        $container->setDefinition("msgctl.$name", self::define($class, $arguments, $type));

        return new Reference("msgctl.$name");
    }
}
