<?php

declare(strict_types=1);

namespace Msgctl\Protocol;

/**
 * Lines of JSON to and from msgctl. Stdin and stdout are left to the handlers.
 */
final class Pipe
{
    private const VARIABLE = 'MSGCTL_BRIDGE';

    /**
     * @param resource $input
     * @param resource $output
     * @param string   $greeting what msgctl has said as it started this process
     */
    public function __construct(private $input, private $output, public string $greeting)
    {
    }

    /** The variable is taken out of the environment, so that the application and its children do not see it. */
    public static function open(): self
    {
        $greeting = getenv(self::VARIABLE);
        // A forked process gets its streams from its parent.
        [$input, $output] = $GLOBALS[self::VARIABLE] ?? ($greeting ? [fopen('php://fd/4', 'r'), fopen('php://fd/3', 'w')] : [false, false]);
        if (!$input || !$output) {
            throw new \RuntimeException('This command is for msgctl to start: run "msgctl consume" instead.');
        }
        putenv(self::VARIABLE);
        unset($_SERVER[self::VARIABLE], $_ENV[self::VARIABLE], $GLOBALS[self::VARIABLE]);

        return new self($input, $output, $greeting);
    }

    /** @return bool whether read() would return at once. A signal ends the wait. */
    public function wait(int $milliseconds): bool
    {
        $streams = [$this->input];
        $none = null;

        return (bool) @stream_select($streams, $none, $none, intdiv($milliseconds, 1000), $milliseconds % 1000 * 1000);
    }

    /** @return array<string, mixed>|null null if no line will ever come */
    public function read(): ?array
    {
        $line = (string) @fgets($this->input);

        return str_ends_with($line, "\n") ? json_decode($line, true, flags: \JSON_THROW_ON_ERROR) : null;
    }

    /** @param array<string, mixed>|object $line */
    public function write(array|object $line): void
    {
        fwrite($this->output, json_encode($line, \JSON_THROW_ON_ERROR | \JSON_UNESCAPED_SLASHES | \JSON_INVALID_UTF8_SUBSTITUTE)."\n");
    }
}
