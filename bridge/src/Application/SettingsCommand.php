<?php

declare(strict_types=1);

namespace Msgctl\Application;

use Msgctl\Protocol\Pipe;
use Symfony\Component\Console\Command\HelpCommand;
use Symfony\Component\Console\Input\InputArgument;
use Symfony\Component\Console\Input\InputInterface;
use Symfony\Component\Console\Output\OutputInterface;

/**
 * Tells msgctl the application's settings, and then answers its questions. Both hold secrets, so they go only to msgctl's pipe.
 *
 * It keeps nothing of HelpCommand. Without Composer the container cannot load this class, and has to be told of a command that it can.
 */
final class SettingsCommand extends HelpCommand
{
    public const NAME = 'msgctl:settings';

    /** @param \Closure(): Questions $questions made only when it is needed, since it needs Doctrine */
    public function __construct(private Settings $settings, private \Closure $questions)
    {
        parent::__construct(self::NAME);
    }

    protected function configure(): void
    {
        $this->addArgument('variables', InputArgument::IS_ARRAY, 'Further ones to resolve');
    }

    protected function execute(InputInterface $input, OutputInterface $output): int
    {
        $pipe = Pipe::open();
        $pipe->write($this->settings->describe($input->getArgument('variables')));
        for ($question = $pipe->read(); null !== $question; $question = $pipe->read()) {
            try {
                $answer = ($this->questions)()->answer($question);
            } catch (\Throwable $e) {
                $answer = ['error' => $e->getMessage() ?: $e::class];
            }
            $pipe->write((object) $answer);
        }

        return self::SUCCESS;
    }
}
