<?php

// Written by msgctl setup-bridge, which overwrites any change.

declare(strict_types=1);

namespace Msgctl;

/**
 * Lines of JSON to and from msgctl. Stdin and stdout are left to the handlers.
 *
 * msgctl may send a series of records at once. Each but the first has a time by which it must start, counted from
 * the last line that was written before the series. After that time msgctl gives those messages to other workers.
 * The body of such a record follows its line as it is, which saves a tenth of the time of a quick message.
 */
final class Pipe
{
    /** @var resource */
    private $records;
    /** @var resource */
    private $replies;
    /** These two are in milliseconds, on a clock that nobody sets. */
    private float $wroteAt = 0.0;
    private float $seriesAt = 0.0;
    private bool $saidLate = false;

    public function __construct()
    {
        if (!getenv('MSGCTL_BRIDGE') || !($records = fopen('php://fd/4', 'r')) || !($replies = fopen('php://fd/3', 'w'))) {
            throw new \RuntimeException('This command is for msgctl to start: run "msgctl consume" instead.');
        }
        [$this->records, $this->replies] = [$records, $replies];
    }

    /** During an upgrade, a msgctl of the first release may start these files. It would not understand what has been added since. */
    public static function isToCurrentMsgctl(): bool
    {
        return (int) getenv('MSGCTL_BRIDGE') >= 2;
    }

    /**
     * Unless it is patient, it waits only briefly, so that the worker's idle listeners get to run.
     *
     * @return array<string, mixed>|false|null a record, null if none came, or false if none ever will
     */
    public function read(bool $patient): array|false|null
    {
        do {
            [$streams, $none] = [[$this->records], null];
            if (!@stream_select($streams, $none, $none, $patient ? 60 : 0, 200_000)) { // a signal interrupts it
                return null;
            }
            if (!str_ends_with($line = (string) fgets($this->records), "\n")) {
                return false;
            }
            $record = json_decode($line, true, flags: \JSON_THROW_ON_ERROR);
            if (isset($record['body_bytes'])) {
                $record['body'] = stream_get_contents($this->records, $record['body_bytes']);
                if (\strlen($record['body']) < $record['body_bytes']) {
                    return false;
                }
            }
        } while (!$this->mayStart($record));

        return $record;
    }

    /** @param array<string, mixed> $reply */
    public function write(array $reply): void
    {
        $this->wroteAt = hrtime(true) / 1e6;
        fwrite($this->replies, json_encode($reply, \JSON_THROW_ON_ERROR | \JSON_UNESCAPED_SLASHES | \JSON_INVALID_UTF8_SUBSTITUTE)."\n");
    }

    /** No further record of this series will start. */
    public function endSeries(): void
    {
        $this->seriesAt = -\INF;
    }

    /** @param array<string, mixed> $record */
    private function mayStart(array $record): bool
    {
        if (!isset($record['start_within_ms'])) {
            [$this->seriesAt, $this->saidLate] = [$this->wroteAt, false];

            return true;
        }
        if (hrtime(true) / 1e6 < $this->seriesAt + $record['start_within_ms']) {
            return true;
        }
        $this->saidLate || fwrite($this->replies, '{"late":true}'."\n");
        $this->saidLate = true;

        return false;
    }
}
