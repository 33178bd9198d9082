<?php

declare(strict_types=1);

namespace Msgctl\Application;

use Msgctl\Doctrine\Rows;
use Psr\Container\ContainerInterface;
use Symfony\Component\Messenger\Bridge\Doctrine\Transport\DoctrineTransport;
use Symfony\Component\Messenger\Transport\TransportFactoryInterface;

/**
 * Finds the transports that may not be what their DSN says. Only those are built, since building one may connect to its broker.
 */
final class TransportClasses
{
    private const STOCK = 'Symfony\\Component\\Messenger\\';
    /** msgctl leaves any other to Symfony anyway. */
    private const KNOWN_DSN = '/^(?:doctrine|amqp|redis|valkey|sqs|beanstalkd|https)/';

    /**
     * @param list<string>                        $names     of the configured transports
     * @param ContainerInterface                  $arguments an \ArrayObject for each, with its DSN and its options
     * @param iterable<TransportFactoryInterface> $factories
     */
    public function __construct(
        private array $names,
        private ContainerInterface $arguments,
        private ContainerInterface $transports,
        private iterable $factories,
    ) {
    }

    /**
     * @param list<string> $decorated
     *
     * @return array<string, array<string, mixed>>
     */
    public function findUnusual(array $decorated, bool $factoryIsDecorated): array
    {
        $found = [];
        foreach ($this->names as $name) {
            if ($factoryIsDecorated || \in_array($name, $decorated, true) || $this->hasOwnFactory($name)) {
                $found[$name] = (object) $this->inspect($name);
            }
        }

        return $found;
    }

    private function hasOwnFactory(string $name): bool
    {
        try {
            [$dsn, $options] = $this->arguments->get($name)->getArrayCopy();
            foreach ($this->factories as $factory) {
                if ($factory->supports($dsn, $options)) {
                    return !str_starts_with($factory::class, self::STOCK) && preg_match(self::KNOWN_DSN, $dsn);
                }
            }
        } catch (\Throwable) { // msgctl finds the same fault in the settings, and names it
            return false;
        }

        return false;
    }

    /** @return array<string, mixed> */
    private function inspect(string $name): array
    {
        try {
            $transport = $this->transports->get($name);
        } catch (\Throwable $e) {
            return ['error' => $e::class]; // its message may quote the DSN
        }
        if (!str_starts_with($transport::class, self::STOCK) || (new \ReflectionObject($transport))->isAnonymous()) {
            return ['class' => get_debug_type($transport)];
        }
        if (!$transport instanceof DoctrineTransport) {
            return [];
        }
        $real = Rows::configurationOf($transport);
        $query = array_intersect_key($real, array_flip(['table_name', 'queue_name', 'redeliver_timeout']));

        return ['dsn' => "doctrine://{$real['connection']}?".http_build_query($query, '', '&')];
    }
}
