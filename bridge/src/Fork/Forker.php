<?php

declare(strict_types=1);

namespace Msgctl\Fork;

/**
 * The parent of a worker's slots. It answers two requests of msgctl's: to fork a slot, and to reap one that has exited.
 *
 * A slot inherits all that happens here. So this loads no other class, draws no random number and compiles no regular expression.
 */
final class Forker
{
    private const VARIABLE = 'MSGCTL_PARENT';
    /** Where a slot's Pipe finds its two streams. */
    private const PIPES = 'MSGCTL_BRIDGE';

    /** @var resource */
    private $requests;
    /** @var resource */
    private $replies;
    /** The current directory with its links unresolved, so that each slot follows them anew. */
    private string $directory;
    /** @var array<string, string> the version of each cached file */
    private array $versions = [];

    public function __construct()
    {
        [$this->requests, $this->replies] = $this->open(getenv(self::VARIABLE));
        putenv(self::VARIABLE);
        unset($_SERVER[self::VARIABLE], $_ENV[self::VARIABLE]);
        $this->directory = realpath((string) getenv('PWD')) === getcwd() ? (getenv('PWD') ?: '.') : '.';
    }

    /** Returns only in a slot. */
    public function serve(): void
    {
        $this->reply(opcache_get_status(false) ? ['pid' => getmypid()] : ['obstacle' => 'an opcache that starts']);
        for ($line = fgets($this->requests); false !== $line; $line = fgets($this->requests)) {
            $request = json_decode($line, true, flags: \JSON_THROW_ON_ERROR);
            if (isset($request['reap'])) {
                $pid = pcntl_waitpid($request['reap'], $status);
                $this->reply(['pid' => $pid, 'status' => $status]);
                continue;
            }
            $this->forgetChangedFiles();
            $pipes = $this->open($request['pipes']);
            $pid = pcntl_fork();
            if (0 === $pid) {
                $this->becomeSlot($pipes, $request['environment']);

                return;
            }
            array_map('fclose', $pipes);
            if ($pid > 0) {
                posix_setpgid($pid, $pid); // msgctl may signal the group before the slot has made it
            }
            $this->reply(['pid' => $pid]);
        }
        exit;
    }

    /** @return array{resource, resource} */
    private function open(string $directory): array
    {
        return [fopen("$directory/records", 're') ?: exit(1), fopen("$directory/replies", 'we') ?: exit(1)];
    }

    /** @param array<string, int|string> $reply */
    private function reply(array $reply): void
    {
        fwrite($this->replies, json_encode($reply)."\n");
    }

    /** Opcache goes by the time of a file's last write, which some ways of deploying keep. */
    private function forgetChangedFiles(): void
    {
        clearstatcache(true);
        foreach (array_keys(opcache_get_status()['scripts'] ?? []) as $path) {
            $changedAt = @filectime($path);
            $version = $changedAt.' '.@fileinode($path);
            if ($version !== ($this->versions[$path] ?? ($changedAt < $_SERVER['REQUEST_TIME'] ? $version : null))) {
                opcache_invalidate($path, true);
            }
            $this->versions[$path] = $version;
        }
        gc_mem_caches();
    }

    /**
     * @param array{resource, resource} $pipes
     * @param array<string, string>     $environment
     */
    private function becomeSlot(array $pipes, array $environment): void
    {
        posix_setpgid(0, 0);
        fclose($this->requests);
        fclose($this->replies);
        chdir($this->directory) ?: exit(1);
        clearstatcache(true);
        $GLOBALS[self::PIPES] = $pipes;
        foreach ($environment as $name => $value) {
            // A variable that the parent has keeps its value, unless that is msgctl's own.
            if (false === getenv($name) || str_starts_with(getenv($name), 'msgctl ')) {
                $this->setVariable($name, $value);
            }
        }
        $_SERVER['REQUEST_TIME_FLOAT'] = microtime(true);
        $_SERVER['REQUEST_TIME'] = (int) $_SERVER['REQUEST_TIME_FLOAT'];
        error_clear_last();
    }

    private function setVariable(string $name, string $value): void
    {
        putenv("$name=$value");
        $_SERVER[$name] = $value;
        if ([] !== $_ENV) { // which depends on variables_order
            $_ENV[$name] = $value;
        }
    }
}
