<?php

declare(strict_types=1);

namespace Msgctl\Fork;

use Symfony\Component\Console\Command\HelpCommand;
use Symfony\Component\Console\Input\InputArgument;
use Symfony\Component\Console\Input\InputInterface;
use Symfony\Component\Console\Output\OutputInterface;

/**
 * Replaces its process by the parent of a worker's slots: the same PHP with the same options, and with none of the application loaded.
 * Whatever a wrapper around the console has set up, such as the user, the limits or the environment, thus holds for the slots too.
 *
 * It extends HelpCommand for the same reason as SettingsCommand.
 */
final class ForkCommand extends HelpCommand
{
    public const NAME = 'msgctl:fork';
    private const VARIABLE = 'MSGCTL_PARENT';

    /**
     * For opcache, the request began when the parent did. It therefore has to check each file at each use,
     * and to leave out those that were written since, whose next change could fall within the same second.
     */
    private const SETTINGS = [
        'opcache.enable_cli' => '1',
        'opcache.validate_timestamps' => '1',
        'opcache.revalidate_freq' => '0',
        'opcache.revalidate_path' => '1',
        'opcache.file_update_protection' => '1',
        'opcache.enable_file_override' => '0',
        'opcache.save_comments' => '1',
        'opcache.jit' => 'disable',
        'opcache.jit_buffer_size' => '0',
        'opcache.restrict_api' => '',
        'opcache.file_cache' => '',
        'opcache.memory_consumption' => '512',
        'opcache.interned_strings_buffer' => '32',
        'opcache.max_accelerated_files' => '65000',
    ];

    public function __construct()
    {
        parent::__construct(self::NAME);
    }

    protected function configure(): void
    {
        $this->addArgument('arguments', InputArgument::IS_ARRAY, 'Those of each slot');
    }

    protected function execute(InputInterface $input, OutputInterface $output): int
    {
        $pipes = getenv(self::VARIABLE)
            ?: throw new \RuntimeException('This command is for msgctl to start: run "msgctl consume" instead.');
        $obstacle = Safety::obstacle();
        if ('' !== $obstacle) {
            file_put_contents("$pipes/replies", json_encode(['obstacle' => $obstacle], \JSON_THROW_ON_ERROR)."\n");

            return self::SUCCESS;
        }
        $arguments = [...$this->options(), ...$this->script(), ...$input->getArgument('arguments')];
        $environment = $this->environment();
        $this->letFilesAge();
        $this->closeFiles();
        pcntl_exec(\PHP_BINARY, $arguments, $environment);

        return self::FAILURE;
    }

    /** @return list<string> PHP's own, and then ours */
    private function options(): array
    {
        $options = \array_slice($this->readList('/proc/self/cmdline'), 1, -\count($_SERVER['argv']));
        foreach (['auto_prepend_file' => __DIR__.'/prepend.php'] + self::SETTINGS as $name => $value) {
            array_push($options, '-d', "$name='$value'");
        }

        return $options;
    }

    /** @return list<string> the console, with the arguments that the user's command gives it */
    private function script(): array
    {
        return \array_slice($_SERVER['argv'], 0, (int) array_search(self::NAME, $_SERVER['argv'], true));
    }

    /** @return array<string, string> as it was before the application changed it */
    private function environment(): array
    {
        $environment = [];
        foreach ($this->readList('/proc/self/environ') as $entry) {
            [$name, $value] = explode('=', $entry, 2) + [1 => ''];
            $environment[$name] = $value;
        }

        return $environment;
    }

    /** @return list<string> */
    private function readList(string $file): array
    {
        return explode("\0", substr(file_get_contents($file), 0, -1));
    }

    /** A container that was compiled in this very second would never be shared. */
    private function letFilesAge(): void
    {
        $now = microtime(true);
        if (\in_array((int) $now, @array_map('filemtime', get_included_files()), true)) {
            usleep((int) ((1.01 - fmod($now, 1)) * 1e6));
        }
    }

    /** All slots would otherwise inherit what this boot has opened. */
    private function closeFiles(): void
    {
        foreach ([...get_resources('stream'), ...get_resources('persistent stream')] as $stream) {
            if (\is_resource($stream) && !\in_array($stream, [\STDIN, \STDOUT, \STDERR], true)) {
                @fclose($stream);
            }
        }
    }
}
