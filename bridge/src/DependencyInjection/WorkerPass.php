<?php

declare(strict_types=1);

namespace Msgctl\DependencyInjection;

use Msgctl\Doctrine\Connections;
use Msgctl\Doctrine\Health;
use Msgctl\Doctrine\Inbox;
use Msgctl\Locks;
use Msgctl\Middleware\BatchMiddleware;
use Msgctl\Middleware\FailureMiddleware;
use Msgctl\Middleware\FollowUpMiddleware;
use Msgctl\Middleware\InboxMiddleware;
use Msgctl\Outbox\Guard;
use Msgctl\Serializers;
use Msgctl\TransportSerializer;
use Msgctl\Version;
use Msgctl\Worker\Attempts;
use Msgctl\Worker\Batch;
use Msgctl\Worker\CapturingSenders;
use Msgctl\Worker\FailureLog;
use Msgctl\Worker\Fitness;
use Msgctl\Worker\Gate;
use Msgctl\Worker\IdleWait;
use Msgctl\Worker\Intake;
use Msgctl\Worker\Judge;
use Msgctl\Worker\Launch;
use Msgctl\Worker\Lifecycle;
use Msgctl\Worker\Limiters;
use Msgctl\Worker\Observer;
use Msgctl\Worker\Receivers;
use Msgctl\Worker\Release;
use Msgctl\Worker\Replies;
use Msgctl\Worker\Responder;
use Msgctl\Worker\Turn;
use Psr\Container\ContainerInterface;
use Psr\Log\LoggerInterface;
use Symfony\Component\Console\ConsoleEvents;
use Symfony\Component\Console\Input\InputOption;
use Symfony\Component\DependencyInjection\Argument\IteratorArgument;
use Symfony\Component\DependencyInjection\Compiler\CompilerPassInterface;
use Symfony\Component\DependencyInjection\ContainerBuilder;
use Symfony\Component\DependencyInjection\Definition;
use Symfony\Component\DependencyInjection\Reference;
use Symfony\Component\EventDispatcher\EventDispatcherInterface;
use Symfony\Component\Messenger\Bridge\Doctrine\EventListener\PostgreSqlNotifyOnIdleListener;
use Symfony\Component\Messenger\Event\WorkerMessageHandledEvent;
use Symfony\Component\Messenger\Event\WorkerMessageReceivedEvent;
use Symfony\Component\Messenger\Event\WorkerRunningEvent;
use Symfony\Component\Messenger\Event\WorkerStartedEvent;
use Symfony\Component\Messenger\Event\WorkerStoppedEvent;
use Symfony\Component\Messenger\Handler\BatchHandlerInterface;
use Symfony\Component\Messenger\Middleware\MiddlewareInterface;
use Symfony\Component\Messenger\Transport\Serialization\SerializerInterface;

/**
 * Lets messenger:consume take its messages from msgctl. In any other process, all that this adds only passes calls on.
 */
final class WorkerPass implements CompilerPassInterface
{
    public const COMMAND = 'console.command.messenger_consume_messages';
    private const RETRY_LISTENER = 'messenger.retry.send_failed_message_for_retry_listener';
    private const FAILURE_LISTENER = 'messenger.failure.send_failed_message_to_failure_transport_listener';
    private const DEDUPLICATION = 'messenger.middleware.deduplicate_middleware';

    private ContainerBuilder $container;
    private Services $services;

    public function process(ContainerBuilder $container): void
    {
        if (!$container->hasDefinition(self::COMMAND)) {
            return;
        }
        $this->container = $container;
        $this->services = new Services($container);
        $this->addSerializers();
        $this->addDoctrine();
        $this->addWorker();
        $this->addListeners();
        $this->addMiddleware();
        $this->changeCommand($container->getDefinition(self::COMMAND));
        $this->captureSenders(self::RETRY_LISTENER, isRetry: true);
        $this->captureSenders(self::FAILURE_LISTENER, isRetry: false);
        $this->muteIdleWait();
    }

    private function addSerializers(): void
    {
        $serializers = [];
        foreach (Transports::find($this->container) as $name => $transport) {
            $serializers[$name] = $transport->getArgument(2);
            $arguments = [$serializers[$name], Services::ref(Attempts::class)];
            $transport->replaceArgument(2, Services::define(TransportSerializer::class, $arguments, SerializerInterface::class));
        }
        $this->services->add(Serializers::class, [$this->services->locator($serializers)]);
    }

    private function addDoctrine(): void
    {
        $closes = static fn (array $stack): bool => (bool) preg_grep('/doctrine_?close_?connection/i', array_map('strval', $stack));
        $closing = array_keys(array_filter($this->stacks(), $closes));
        $doctrine = Services::optional('doctrine');
        $this->services->add(Connections::class, [$doctrine]);
        $this->services->add(Health::class, Services::refs(Connections::class, Launch::class));
        $this->services->add(Inbox::class, [$doctrine, Transports::withOwnInbox($this->container), $closing]);
    }

    private function addWorker(): void
    {
        $container = $this->container;
        $services = $this->services;
        $locks = $container->has(self::DEDUPLICATION) ? $container->findDefinition(self::DEDUPLICATION)->getArgument(0) : null;
        $services->add(Locks::class, [$services->lazy((string) $locks)]);
        $services->add(Release::class, ['%kernel.project_dir%', $services->lazy('cache.messenger.restart_workers_signal')]);
        $services->add(Launch::class, []);
        $services->add(Turn::class, Services::refs(Launch::class));
        $services->add(Batch::class, [$this->batchHandlers()]);
        $services->add(Attempts::class, Services::refs(Batch::class));
        $services->add(Fitness::class, [new Reference('service_container'), Services::ref(Connections::class)]);
        $services->add(Judge::class, Services::refs(Batch::class, Fitness::class, Inbox::class, Health::class));
        $services->add(Observer::class, Services::refs(Launch::class, Attempts::class, Judge::class));
        $services->add(Replies::class, Services::refs(Serializers::class, Connections::class, Inbox::class));
        $shared = Services::refs(Launch::class, Attempts::class, Fitness::class, Inbox::class);
        $services->add(Responder::class, [...$shared, ...Services::refs(Replies::class, Health::class)]);
        $services->add(Lifecycle::class, [...$shared, ...Services::refs(Responder::class, Release::class), Version::PROTOCOL]);
        $more = Services::refs(Responder::class, Serializers::class, Limiters::class, Connections::class);
        $services->add(Intake::class, [...$shared, ...$more]);
    }

    private function addListeners(): void
    {
        $first = \PHP_INT_MAX;
        $this->services->listen(Launch::class, ConsoleEvents::COMMAND, 'noteCommand', $first);
        $this->services->listen(Launch::class, WorkerStartedEvent::class, 'unmute', $first);
        $this->services->listen(Lifecycle::class, WorkerStartedEvent::class, 'sayHello', -$first);
        $this->services->listen(Observer::class, WorkerMessageReceivedEvent::class, 'noteReceived', $first);
        $this->services->listen(Observer::class, WorkerMessageHandledEvent::class, 'noteHandled', $first);
        $this->services->listen(Responder::class, WorkerRunningEvent::class, 'finish', $first);
        $this->services->listen(Lifecycle::class, WorkerStoppedEvent::class, 'sayGoodbye', $first);
        $this->services->listen(Turn::class, WorkerMessageReceivedEvent::class, 'skipTickIfOver', -$first);
        $this->services->listen(Turn::class, WorkerRunningEvent::class, 'stopIfOver', $first);
    }

    private function addMiddleware(): void
    {
        $type = MiddlewareInterface::class;
        $inbox = Services::ref(Inbox::class);
        $this->services->add(BatchMiddleware::class, Services::refs(Launch::class, Attempts::class, Connections::class), $type);
        $this->services->add(FollowUpMiddleware::class, [$inbox, new Reference('messenger.senders_locator')], $type);
        $this->services->add(InboxMiddleware::class, Services::refs(Inbox::class, FollowUpMiddleware::class, Locks::class), $type);
        $this->services->add(FailureMiddleware::class, Services::refs(Attempts::class, Inbox::class), $type);
        foreach ($this->stacks() as $id => $stack) {
            $stack = self::insertBefore('handle_message', Services::ref(BatchMiddleware::class), $stack);
            $stack = self::insertBefore('send_message', Services::ref(FollowUpMiddleware::class), $stack);
            $stack = [...Services::refs(InboxMiddleware::class, FailureMiddleware::class), ...$stack];
            $this->container->getDefinition($id)->replaceArgument(0, new IteratorArgument($stack));
        }
    }

    private function changeCommand(Definition $command): void
    {
        $arguments = $command->getArguments();
        $own = Services::refs(Launch::class, Guard::class, Intake::class, Attempts::class);
        $this->services->add(Receivers::class, [$arguments[1], ...$own], ContainerInterface::class);
        $this->services->add(Gate::class, [$arguments[2], Services::ref(Observer::class)], EventDispatcherInterface::class);
        $limiters = [$arguments[7] ?? null, Services::ref(Launch::class), $arguments[2]];
        $this->services->add(Limiters::class, $limiters, ContainerInterface::class);

        $command->replaceArgument(1, Services::ref(Receivers::class));
        $command->replaceArgument(2, Services::ref(Gate::class));
        if (\array_key_exists(7, $arguments)) { // from Symfony 6.2
            $command->replaceArgument(7, Services::ref(Limiters::class));
        }
        $command->addMethodCall('addOption', [Launch::OPTION, null, InputOption::VALUE_REQUIRED, 'For msgctl, which starts this command']);
    }

    private function captureSenders(string $id, bool $isRetry): void
    {
        if (!$this->container->hasDefinition($id)) {
            return;
        }
        $listener = $this->container->getDefinition($id);
        $usual = [];
        foreach (Transports::inLocator($this->container, $listener->getArgument(0)) as $name => $sender) {
            if ($isRetry ? Transports::PREFIX.$name === (string) $sender : $this->isFailureTransport((string) $sender)) {
                $usual[] = (string) $name;
            }
        }
        $arguments = [$listener->getArgument(0), Services::ref(Attempts::class), $isRetry, $usual];
        $listener->replaceArgument(0, Services::define(CapturingSenders::class, $arguments, ContainerInterface::class));
        if (!$isRetry) {
            $log = Services::define(FailureLog::class, [$listener->getArgument(0), $listener->getArgument(1)], LoggerInterface::class);
            $this->container->setDefinition(Services::id(FailureLog::class), $log->addTag('monolog.logger', ['channel' => 'messenger']));
            $listener->replaceArgument(1, Services::ref(FailureLog::class));
        }
    }

    private function isFailureTransport(string $id): bool
    {
        $tags = $this->container->has($id) ? $this->container->findDefinition($id)->getTag('messenger.receiver') : [];

        return $tags[0]['is_failure_transport'] ?? false;
    }

    private function muteIdleWait(): void
    {
        foreach (array_keys($this->container->findTaggedServiceIds('kernel.event_subscriber')) as $id) {
            $subscriber = $this->container->getDefinition($id);
            if (PostgreSqlNotifyOnIdleListener::class !== $subscriber->getClass()) {
                continue;
            }
            $subscriber->clearTag('kernel.event_subscriber');
            foreach (PostgreSqlNotifyOnIdleListener::getSubscribedEvents() as $event => $call) {
                [$method, $priority] = (array) $call + [1 => 0];
                $wait = Services::define(IdleWait::class, [Services::ref(Launch::class), new Reference($id), $method]);
                $wait->addTag('kernel.event_listener', ['event' => $event, 'method' => 'passOn', 'priority' => $priority]);
                $this->container->setDefinition("msgctl.idle_wait.$id.$method", $wait);
            }
        }
    }

    /** @return list<string> */
    private function batchHandlers(): array
    {
        $ids = array_keys($this->container->findTaggedServiceIds('messenger.message_handler'));
        $classes = array_map(fn (string $id): string => (string) $this->container->getDefinition($id)->getClass(), $ids);

        $takesBatches = static fn (string $class): bool => is_subclass_of($class, BatchHandlerInterface::class);

        return array_values(array_filter($classes, $takesBatches));
    }

    /** @return array<string, Reference[]> the middleware of each bus */
    private function stacks(): array
    {
        $stacks = [];
        foreach (array_keys($this->container->findTaggedServiceIds('messenger.bus')) as $id) {
            $stack = $this->container->getDefinition($id)->getArguments()[0] ?? null;
            if ($stack instanceof IteratorArgument) {
                $stacks[$id] = $stack->getValues();
            }
        }

        return $stacks;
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
}
