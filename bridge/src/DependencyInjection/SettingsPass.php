<?php

declare(strict_types=1);

namespace Msgctl\DependencyInjection;

use Msgctl\Application\Settings;
use Msgctl\Locks;
use Msgctl\Version;
use Symfony\Component\DependencyInjection\Compiler\CompilerPassInterface;
use Symfony\Component\DependencyInjection\Compiler\ValidateEnvPlaceholdersPass;
use Symfony\Component\DependencyInjection\ContainerBuilder;
use Symfony\Component\DependencyInjection\Reference;
use Symfony\Component\Messenger\Transport\Serialization\Serializer;
use Symfony\Component\Messenger\Transport\TransportFactory;

/**
 * Records the settings as the container has them in the end. Each %env()% stays as it is written, so no secret enters the cache.
 */
final class SettingsPass implements CompilerPassInterface
{
    public function process(ContainerBuilder $container): void
    {
        $id = Services::id(Settings::class);
        if (!$container->hasDefinition($id)) {
            return;
        }
        $merged = self::mergedConfiguration($container);
        $messenger = self::withoutNulls($merged['messenger'] ?? $merged['framework']['messenger'] ?? [], 4);
        $messenger['transports'] = self::compiledTransports($container, $messenger['transports'] ?? []);
        $dbal = array_intersect_key($merged['doctrine']['dbal'] ?? [], ['default_connection' => true, 'connections' => true]);
        $settings = [
            'framework' => array_filter(['secret' => $merged['framework']['secret'] ?? null, 'messenger' => $messenger]),
            'doctrine' => ['dbal' => self::withoutNulls($dbal, 3)],
        ];
        $factory = $container->findDefinition('messenger.transport_factory');

        $container->getDefinition($id)->replaceArgument(0, base64_encode(json_encode([
            'settings' => $container->resolveEnvPlaceholders($settings, '%%env(%s)%%'),
            'types' => (object) self::serializedTypes($container),
            'outboxes' => (object) $container->getParameter(OutboxPass::OUTBOXES),
            'relays' => OwnSettings::of($container)->relays(),
            'deduplicates' => null !== $container->getDefinition(Services::id(Locks::class))->getArgument(0),
            'decorated' => self::decorated($container),
            'factoryIsDecorated' => TransportFactory::class !== $factory->getClass(),
            'protocol' => Version::PROTOCOL,
            'release' => Version::RELEASE,
        ], \JSON_PARTIAL_OUTPUT_ON_ERROR | \JSON_INVALID_UTF8_SUBSTITUTE)));
    }

    /** @return array<string, mixed> by bundle */
    private static function mergedConfiguration(ContainerBuilder $container): array
    {
        foreach ($container->getCompilerPassConfig()->getPasses() as $pass) {
            if ($pass instanceof ValidateEnvPlaceholdersPass) {
                return (clone $pass)->getExtensionConfig(); // which empties the pass, and debug:config needs it
            }
        }

        return [];
    }

    /**
     * A compiler pass may have changed a DSN or its options. Scheduler and some bundles add a receiver that is in no configuration.
     *
     * @param array<string, array<string, mixed>> $configured
     *
     * @return array<string, array<string, mixed>>
     */
    private static function compiledTransports(ContainerBuilder $container, array $configured): array
    {
        $compiled = Transports::find($container);
        foreach ($container->findTaggedServiceIds('messenger.receiver') as $id => $tags) {
            $configured[$tags[0]['alias'] ?? $id] ??= [];
        }
        foreach (array_keys($configured) as $name) {
            [$dsn, $options] = isset($compiled[$name]) ? $compiled[$name]->getArguments() : [null, []];
            $configured[$name]['dsn'] = \is_string($dsn) ? $dsn : 'service://';
            $configured[$name]['options'] = array_diff_key((array) $options, ['transport_name' => true]);
        }

        return $configured;
    }

    /** @return list<string> */
    private static function decorated(ContainerBuilder $container): array
    {
        $names = [];
        foreach (Transports::find($container) as $name => $transport) {
            $isOwnMake = $container->findDefinition(Transports::PREFIX.$name) !== $transport;
            $factory = $transport->getFactory()[0];
            $factory = $factory instanceof Reference ? $container->findDefinition((string) $factory) : null;
            if ($isOwnMake || $factory !== $container->findDefinition('messenger.transport_factory')) {
                $names[] = (string) $name;
            }
        }

        return $names;
    }

    /** @return array<string, string> the class of each serializedTypeName */
    private static function serializedTypes(ContainerBuilder $container): array
    {
        $types = [];
        foreach ($container->getDefinitions() as $definition) { // by now it may have been decorated, and so renamed
            $types += Serializer::class === $definition->getClass() ? (array) ($definition->getArguments()[3] ?? []) : [];
        }

        return $types;
    }

    /**
     * Symfony writes null for a setting that is not given. Among a transport's options, null has a meaning.
     *
     * @param array<mixed> $settings
     *
     * @return array<mixed>
     */
    private static function withoutNulls(array $settings, int $depth): array
    {
        foreach ($settings as $key => $value) {
            if (null === $value) {
                unset($settings[$key]);
            } elseif (\is_array($value) && $depth > 1 && 'options' !== $key) {
                $settings[$key] = self::withoutNulls($value, $depth - 1);
            }
        }

        return $settings;
    }
}
