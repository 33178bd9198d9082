<?php

declare(strict_types=1);

namespace Msgctl\DependencyInjection;

use Msgctl\Application\Handlers;
use Msgctl\Application\Questions;
use Msgctl\Application\Settings;
use Msgctl\Application\SettingsCommand;
use Msgctl\Application\TransportClasses;
use Msgctl\Doctrine\Connections;
use Msgctl\Doctrine\Places;
use Msgctl\Fork\ForkCommand;
use Msgctl\Locks;
use Msgctl\Serializers;
use Msgctl\Worker\Release;
use Symfony\Component\Console\Command\HelpCommand;
use Symfony\Component\DependencyInjection\Argument\TaggedIteratorArgument;
use Symfony\Component\DependencyInjection\Compiler\CompilerPassInterface;
use Symfony\Component\DependencyInjection\ContainerBuilder;
use Symfony\Component\DependencyInjection\Definition;
use Symfony\Component\DependencyInjection\Reference;
use Symfony\Component\Messenger\Transport\Serialization\PhpSerializer;

/**
 * Adds the command through which msgctl asks the application.
 */
final class ApplicationPass implements CompilerPassInterface
{
    private const JSON_SERIALIZER = 'messenger.transport.symfony_serializer';

    public function process(ContainerBuilder $container): void
    {
        if (!$container->hasDefinition(WorkerPass::COMMAND)) {
            return;
        }
        $services = new Services($container);
        $this->addTransportClasses($container, $services);
        $services->add(Places::class, Services::refs(Connections::class));
        $services->add(Questions::class, [
            Services::ref(Serializers::class),
            $services->locator($this->addStockSerializers($container)),
            new Reference('messenger.senders_locator'),
            ...Services::refs(Places::class, Locks::class, Release::class, Handlers::class),
        ]);
        $this->addHandlers($container, $services);
        $arguments = ['', new Reference('container.getenv'), ...Services::refs(Release::class, TransportClasses::class)];
        $services->add(Settings::class, $arguments); // SettingsPass fills in the first
        $arguments = [Services::ref(Settings::class), $services->lazy(Services::id(Questions::class))];
        $services->add(SettingsCommand::class, $arguments, HelpCommand::class)
            ->addTag('console.command', ['command' => SettingsCommand::NAME, 'description' => 'Tell msgctl the settings, when it asks']);
        $services->add(ForkCommand::class, [], HelpCommand::class)
            ->addTag('console.command', ['command' => ForkCommand::NAME, 'hidden' => true]);
    }

    private function addHandlers(ContainerBuilder $container, Services $services): void
    {
        $locators = [];
        $lenient = [];
        foreach (array_keys($container->findTaggedServiceIds('messenger.bus')) as $bus) {
            $middleware = "$bus.middleware.handle_message";
            $arguments = $container->has($middleware) ? $container->findDefinition($middleware)->getArguments() : [1 => true];
            if ($arguments[1] ?? $arguments['index_1'] ?? false) {
                $lenient[] = $bus;
            } else {
                $locators[$bus] = new Reference("$bus.messenger.handlers_locator");
            }
        }
        $default = $container->hasAlias('messenger.default_bus') ? (string) $container->getAlias('messenger.default_bus') : '';
        $services->add(Handlers::class, [$services->locator($locators), $lenient, $default]);
    }

    private function addTransportClasses(ContainerBuilder $container, Services $services): void
    {
        $arguments = [];
        $transports = [];
        foreach (Transports::find($container) as $name => $transport) {
            $id = "msgctl.arguments.$name";
            $container->setDefinition($id, new Definition(\ArrayObject::class, [\array_slice($transport->getArguments(), 0, 2)]));
            $arguments[$name] = new Reference($id);
            $transports[$name] = new Reference(Transports::PREFIX.$name);
        }
        $services->add(TransportClasses::class, [
            Transports::names($container),
            $services->locator($arguments),
            $services->locator($transports),
            new TaggedIteratorArgument('messenger.transport_factory'),
        ]);
    }

    /** @return array<string, Reference> copies, which no decorator reaches */
    private function addStockSerializers(ContainerBuilder $container): array
    {
        $container->setDefinition('msgctl.stock.php', new Definition(PhpSerializer::class));
        $stock = ['php' => new Reference('msgctl.stock.php')];
        if ($container->hasDefinition(self::JSON_SERIALIZER) && $container->has('serializer')) {
            $container->setDefinition('msgctl.stock.json', clone $container->getDefinition(self::JSON_SERIALIZER));
            $stock['json'] = new Reference('msgctl.stock.json');
        }

        return $stock;
    }
}
