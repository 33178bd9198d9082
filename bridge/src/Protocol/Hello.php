<?php

declare(strict_types=1);

namespace Msgctl\Protocol;

/**
 * The first line of a worker process.
 */
final class Hello
{
    /** The protocol, as it was when the container was compiled. */
    public int $hello;
    public string $symfony;
    public string $directory;
    /** Is 0 if any signal would kill the process. */
    public int $pid;
    /** When messenger:stop-workers was last run. */
    public float $stopRequestedAt;
    /** @var list<string> those that the worker reads */
    public array $transports;
    /** @var list<string> the classes of the batch handlers */
    public array $batching;
    /** @var list<string> the transports whose inbox the application keeps itself */
    public array $native;
    /** @var list<string> the connections that can hold an inbox entry */
    public array $connections;
    /** @var list<string> the buses that close the connection after each message */
    public array $closing;
}
