<?php

declare(strict_types=1);

namespace Msgctl\Worker;

use Msgctl\Doctrine\Connections;
use Msgctl\Errors;
use Psr\Container\ContainerInterface;
use Symfony\Component\Messenger\Worker;

/**
 * Stops Symfony's worker once later messages would fail through no fault of theirs.
 */
final class Fitness
{
    private Worker $worker;
    /** @var list<string> */
    private array $transports;
    private string $containerFile;
    private bool $unfit = false;
    private bool $disconnected = false;
    private bool $hasWorked = false;

    public function __construct(ContainerInterface $container, private Connections $connections)
    {
        $this->containerFile = (string) (new \ReflectionObject($container))->getFileName();
    }

    public function watch(Worker $worker): void
    {
        $this->worker = $worker;
        $this->transports = array_map('strval', $worker->getMetadata()->getTransportNames());
    }

    /** @return list<string> those that the worker reads, in order */
    public function transports(): array
    {
        return $this->transports;
    }

    public function isUnfit(): bool
    {
        return $this->unfit;
    }

    public function isDisconnected(): bool
    {
        return $this->disconnected;
    }

    public function noteDisconnection(): void
    {
        $this->disconnected = true;
    }

    public function noteWork(bool $leftUnfit): void
    {
        $this->hasWorked = true;
        $this->stopIf($leftUnfit);
    }

    /**
     * This comes after the reset of services, which usually reopens an entity manager that a message has closed.
     *
     * @return bool whether the process is still fit
     */
    public function checkManagers(): bool
    {
        $this->stopIf($this->hasWorked && $this->connections->haveClosedManager());
        $this->hasWorked = false;

        return !$this->unfit;
    }

    /** @return bool whether the process is still fit */
    public function checkCode(): bool
    {
        $this->stopIf($this->hasLostCode());

        return !$this->unfit;
    }

    /** The container loads each service from a file of its own when it is first needed, and cache:clear deletes those files. */
    public function hasLostCode(?\Throwable $error = null): bool
    {
        foreach (Errors::causes($error) as $cause) {
            if (preg_match('{(?:required \'|require(?:_once)?\()'.preg_quote(\dirname($this->containerFile)).'}', $cause->getMessage())) {
                return true;
            }
        }

        return !file_exists($this->containerFile);
    }

    public function stop(): void
    {
        $this->worker->stop();
    }

    private function stopIf(bool $unfit): void
    {
        if ($unfit && !$this->unfit) {
            $this->unfit = true;
            $this->stop();
        }
    }
}
