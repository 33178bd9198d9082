<?php

declare(strict_types=1);

namespace Msgctl\DependencyInjection;

use Symfony\Component\DependencyInjection\ContainerBuilder;
use Symfony\Component\Yaml\Yaml;

/**
 * What the bundle needs from msgctl.yaml. msgctl checks the file, and refuses to start if the two disagree about an outbox.
 */
final class OwnSettings
{
    /** @param array<string, array<string, mixed>> $transports */
    private function __construct(private array $transports)
    {
    }

    public static function of(ContainerBuilder $container): self
    {
        $file = $container->getParameter('kernel.project_dir').'/msgctl.yaml';
        $text = $container->fileExists($file) ? file_get_contents($file) : '';
        try {
            return self::parse($text, $container->getParameter('kernel.environment'));
        } catch (\Throwable $e) { // without its outboxes, the application would publish what it then rolls back
            throw new \RuntimeException("$file cannot be read: {$e->getMessage()}", 0, $e);
        }
    }

    public static function parse(string $text, string $environment): self
    {
        $encoding = ["\xFF\xFE" => 'UTF-16LE', "\xFE\xFF" => 'UTF-16BE'][substr($text, 0, 2)] ?? 'UTF-8';
        $text = preg_replace('/^\xEF\xBB\xBF/', '', mb_convert_encoding($text, 'UTF-8', $encoding));
        $settings = ('' === $text ? null : Yaml::parse($text, Yaml::PARSE_CUSTOM_TAGS)) ?? [];
        $transports = [];
        foreach ([$settings, $settings["when@$environment"] ?? []] as $block) {
            foreach ($block['transports'] ?? [] as $name => $transport) {
                $transports[$name] = array_replace_recursive($transports[$name] ?? [], \is_array($transport) ? $transport : []);
            }
        }

        return new self($transports);
    }

    /** @return array<string, string> the outbox of each transport that has one: the name of another transport, or a DSN */
    public function outboxes(): array
    {
        return array_map('strval', $this->valuesOf('outbox'));
    }

    /** @return list<string> the transports that have relay_to */
    public function relays(): array
    {
        return array_map('strval', array_keys($this->valuesOf('relay_to')));
    }

    /** @return array<string, string> for each transport that has one, a setting that Symfony's worker does not honour */
    public function ignoredBySymfony(): array
    {
        return array_map(static fn (): string => 'inbox', $this->switchedOn('inbox'))
            + array_map(static fn (): string => 'ordered', $this->switchedOn('ordered'));
    }

    /** @return list<string> */
    public function inboxTables(): array
    {
        return array_values(array_column(array_filter($this->valuesOf('inbox'), 'is_array'), 'table_name'));
    }

    /** @return array<string, mixed> */
    private function valuesOf(string $key): array
    {
        return array_filter(array_map(static fn (array $transport): mixed => $transport[$key] ?? null, $this->transports));
    }

    /** @return array<string, mixed> */
    private function switchedOn(string $key): array
    {
        $isOn = static function (array $transport) use ($key): bool {
            $value = \array_key_exists($key, $transport) ? $transport[$key] ?? true : false;
            $value = \is_array($value) ? $value['enabled'] ?? true : $value;

            return false !== filter_var($value, \FILTER_VALIDATE_BOOL, \FILTER_NULL_ON_FAILURE);
        };

        return array_filter($this->transports, $isOn);
    }
}
