<?php

// Written by msgctl setup-bridge, which overwrites any change.

declare(strict_types=1);

namespace Msgctl;

use Composer\InstalledVersions;
use Symfony\Component\Console\Event\ConsoleCommandEvent;
use Symfony\Component\HttpKernel\Kernel;
use Symfony\Component\Messenger\EventListener\StopWorkerOnRestartSignalListener;

/**
 * Knows which release of the application this is, and whether a deploy has put another in its place.
 */
final class Release
{
    private const NOTE = 'msgctl.stop_workers';

    /** @param (\Closure(): \Psr\Cache\CacheItemPoolInterface)|null $signals the pool that carries messenger:stop-workers */
    public function __construct(private string $directory, private ?\Closure $signals)
    {
        $this->directory = realpath($directory) ?: $directory;
    }

    public static function symfonyVersion(): string
    {
        $known = method_exists(InstalledVersions::class, 'getVersion') && InstalledVersions::isInstalled('symfony/messenger');

        return ($known ? InstalledVersions::getVersion('symfony/messenger') : null) ?? Kernel::VERSION;
    }

    /** Notes where messenger:stop-workers runs, before any worker can see its signal. */
    public function noteStop(ConsoleCommandEvent $event): void
    {
        if ('messenger:stop-workers' === $event->getCommand()?->getName() && null !== $this->signals) {
            $pool = ($this->signals)();
            $pool->save($pool->getItem(self::NOTE)->set([microtime(true), $this->directory]));
        }
    }

    public function wasAskedToStopSince(float $time): bool
    {
        return $time < ($this->read(StopWorkerOnRestartSignalListener::RESTART_REQUESTED_TIMESTAMP_KEY) ?? 0);
    }

    /** @return array<string, string|null> replaced_by is a directory other than msgctl's, from which a stop has come since msgctl started */
    public function describe(): array
    {
        [$startedAt, $directory] = explode(' ', (string) getenv('MSGCTL_RELEASE'), 2) + [1 => null];
        [$stoppedAt, $from] = null === $directory ? null : $this->read(self::NOTE);

        return [
            'symfony' => self::symfonyVersion(),
            'directory' => $this->directory,
            'replaced_by' => $stoppedAt > (float) $startedAt && $from !== $directory ? $from : null,
        ];
    }

    private function read(string $key): mixed
    {
        try {
            return null === $this->signals ? null : ($this->signals)()->getItem($key)->get();
        } catch (\Throwable) { // a cache that is down carries no signal
            return null;
        }
    }
}
