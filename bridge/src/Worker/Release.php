<?php

declare(strict_types=1);

namespace Msgctl\Worker;

use Psr\Cache\CacheItemPoolInterface;
use Symfony\Component\Messenger\EventListener\StopWorkerOnRestartSignalListener;

/**
 * Knows which release of the application this is, and when its workers were last asked to stop.
 */
final class Release
{
    public string $directory;

    /** @param (\Closure(): CacheItemPoolInterface)|null $signals the pool that carries messenger:stop-workers */
    public function __construct(string $directory, private ?\Closure $signals)
    {
        $this->directory = realpath($directory) ?: $directory;
    }

    /**
     * @param list<string> $transports from Symfony 8.2, a stop can be for some transports only
     *
     * @return float a Unix time, or 0
     */
    public function stopRequestedAt(array $transports): float
    {
        $keys = [StopWorkerOnRestartSignalListener::RESTART_REQUESTED_TIMESTAMP_KEY];
        foreach ($transports as $transport) {
            $keys[] = $keys[0].'.'.rawurlencode($transport);
        }
        $latest = 0.0;
        try {
            foreach (null === $this->signals ? [] : ($this->signals)()->getItems($keys) as $item) {
                $latest = max($latest, (float) $item->get());
            }
        } catch (\Throwable) { // a cache that is down carries no signal
            return 0.0;
        }

        return $latest;
    }
}
