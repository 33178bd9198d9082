<?php

// Written by msgctl setup-bridge, which overwrites any change.

declare(strict_types=1);

namespace Msgctl;

use Symfony\Component\Console\Command\HelpCommand;
use Symfony\Component\Console\Input\InputArgument;
use Symfony\Component\Console\Input\InputInterface;
use Symfony\Component\Console\Output\OutputInterface;

/**
 * Tells msgctl the application's settings, with the value of each %env()% in them. Those hold secrets, so they go only to msgctl's pipe.
 *
 * It keeps nothing of HelpCommand. The container cannot load this class, and has to be told of a subclass of Command that it can.
 */
final class SettingsCommand extends HelpCommand
{
    /** @param string $compiled what SettingsPass found */
    public function __construct(private string $compiled, private \Closure $getEnv, private Release $release)
    {
        parent::__construct('msgctl:settings');
    }

    protected function configure(): void
    {
        $this->addArgument('variables', InputArgument::IS_ARRAY, 'Further ones to resolve');
    }

    protected function execute(InputInterface $input, OutputInterface $output): int
    {
        $pipe = new Pipe();
        $json = base64_decode($this->compiled);
        preg_match_all('/%env\(([\w:.-]+)\)%/', $json, $used);
        $variables = [];
        foreach ([...$used[1], ...$input->getArgument('variables')] as $expression) {
            $variables[$expression] ??= $this->resolve($expression);
        }
        $pipe->write((array) json_decode($json) + ['variables' => (object) array_filter($variables)] + $this->release->describe());

        return self::SUCCESS;
    }

    /** @return array{value: string, real: string|null}|null in base64, with the real variable that it starts from. null leaves it to msgctl. */
    private function resolve(string $expression): ?array
    {
        try {
            $value = ($this->getEnv)($expression);
        } catch (\Throwable) { // only the commands that need this value should fail
            return null;
        }
        $real = getenv(substr(strrchr(":$expression", ':'), 1));

        return null === $value || \is_scalar($value) ? [
            'value' => base64_encode(\is_bool($value) ? var_export($value, true) : (string) $value),
            'real' => false === $real ? null : base64_encode($real),
        ] : null;
    }
}
