<?php

// Written by msgctl setup-bridge, which overwrites any change.

declare(strict_types=1);

namespace Msgctl;

use Symfony\Component\DependencyInjection\Compiler\CompilerPassInterface;
use Symfony\Component\DependencyInjection\Compiler\ValidateEnvPlaceholdersPass;
use Symfony\Component\DependencyInjection\ContainerBuilder;
use Symfony\Component\Messenger\Transport\Serialization\Serializer;

/**
 * Gives msgctl:settings the configuration as Symfony has merged it. Each %env()% stays as it is written, so no secret enters the cache.
 */
final class SettingsPass implements CompilerPassInterface
{
    public function process(ContainerBuilder $container): void
    {
        if (!$container->hasDefinition('msgctl.settings')) {
            return;
        }
        $merged = [];
        foreach ($container->getCompilerPassConfig()->getPasses() as $pass) {
            if ($pass instanceof ValidateEnvPlaceholdersPass) {
                $merged = (clone $pass)->getExtensionConfig(); // which empties the pass, and debug:config needs it
            }
        }

        $messenger = self::withoutNulls($merged['messenger'] ?? $merged['framework']['messenger'] ?? [], 4);
        // Scheduler and some bundles add a receiver that is in no configuration.
        foreach ($container->findTaggedServiceIds('messenger.receiver') as $id => $tags) {
            $dsn = $container->getDefinition($id)->getArguments()[0] ?? null;
            $messenger['transports'][$tags[0]['alias'] ?? $id] ??= ['dsn' => \is_string($dsn) && str_starts_with($dsn, 'schedule:') ? $dsn : 'service://'];
        }
        $types = [];
        foreach ($container->getDefinitions() as $definition) { // by now it may have been decorated, and so renamed
            $types += Serializer::class === $definition->getClass() ? (array) ($definition->getArguments()[3] ?? []) : [];
        }
        $dbal = array_intersect_key($merged['doctrine']['dbal'] ?? [], ['default_connection' => true, 'connections' => true]);
        $settings = [
            'framework' => array_filter(['secret' => $merged['framework']['secret'] ?? null, 'messenger' => $messenger]),
            'doctrine' => ['dbal' => self::withoutNulls($dbal, 3)],
        ];

        $container->getDefinition('msgctl.settings')->replaceArgument(0, base64_encode(json_encode([
            'settings' => $container->resolveEnvPlaceholders($settings, '%%env(%s)%%'),
            'types' => (object) $types,
            'protocol' => Bridge::PROTOCOL,
        ], \JSON_PARTIAL_OUTPUT_ON_ERROR | \JSON_INVALID_UTF8_SUBSTITUTE)));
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
