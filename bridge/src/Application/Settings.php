<?php

declare(strict_types=1);

namespace Msgctl\Application;

use Msgctl\Fork\Safety;
use Msgctl\Version;
use Msgctl\Worker\Release;

/**
 * The application's settings, with the value of each %env()% in them.
 */
final class Settings
{
    /** @param string $compiled what SettingsPass found */
    public function __construct(
        private string $compiled,
        private \Closure $getEnv,
        private Release $release,
        private TransportClasses $classes,
    ) {
    }

    /**
     * @param list<string> $more further expressions to resolve
     *
     * @return array<string, mixed>
     */
    public function describe(array $more): array
    {
        $json = base64_decode($this->compiled);
        $compiled = (array) json_decode($json);
        preg_match_all('/%env\(([\w:.-]+)\)%/', $json, $used);
        $variables = [];
        foreach ([...$used[1], ...$more] as $expression) {
            $variables[$expression] ??= $this->resolve($expression);
        }

        return $compiled + [
            'variables' => (object) array_filter($variables),
            'built' => (object) $this->classes->findUnusual($compiled['decorated'], $compiled['factoryIsDecorated']),
            'symfony' => Version::ofSymfony(),
            'forkingTakes' => Safety::obstacle(),
            'directory' => $this->release->directory,
            'timezone' => Version::isSymfonyAtLeast('6.3') ? 'UTC' : date_default_timezone_get(), // of the Doctrine transport's times
        ];
    }

    /** @return array{value: string, real: string|null}|null in base64, with the real variable behind it. null leaves it to msgctl. */
    private function resolve(string $expression): ?array
    {
        try {
            $value = ($this->getEnv)($expression);
        } catch (\Throwable) { // only the commands that need this value should fail
            return null;
        }
        $real = getenv(substr(strrchr(":$expression", ':'), 1));

        return null === $value || \is_scalar($value) ? [
            'value' => base64_encode(\is_bool($value) ? var_export($value, true) : (string) $value),
            'real' => false === $real ? null : base64_encode($real),
        ] : null;
    }
}
