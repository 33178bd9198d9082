<?php

// Written by msgctl setup-bridge, which overwrites any change.

declare(strict_types=1);

namespace Msgctl;

/**
 * Lines of JSON to and from msgctl. Stdin and stdout are left to the handlers.
 */
final class Pipe
{
    /** @var resource */
    private $records;
    /** @var resource */
    private $replies;

    public function __construct()
    {
        if (!getenv('MSGCTL_BRIDGE') || !($records = fopen('php://fd/4', 'r')) || !($replies = fopen('php://fd/3', 'w'))) {
            throw new \RuntimeException('This command is for msgctl to start: run "msgctl consume" instead.');
        }
        [$this->records, $this->replies] = [$records, $replies];
    }

    /**
     * Unless it is patient, it waits only briefly, so that the worker's idle listeners get to run.
     *
     * @return array<string, mixed>|false|null a record, null if none came, or false if none ever will
     */
    public function read(bool $patient): array|false|null
    {
        [$streams, $none] = [[$this->records], null];
        if (!@stream_select($streams, $none, $none, $patient ? 60 : 0, 200_000)) { // a signal interrupts it
            return null;
        }
        $line = (string) fgets($this->records);

        return str_ends_with($line, "\n") ? json_decode($line, true, flags: \JSON_THROW_ON_ERROR) : false;
    }

    /** @param array<string, mixed> $reply */
    public function write(array $reply): void
    {
        fwrite($this->replies, json_encode($reply, \JSON_THROW_ON_ERROR | \JSON_UNESCAPED_SLASHES | \JSON_INVALID_UTF8_SUBSTITUTE)."\n");
    }
}
