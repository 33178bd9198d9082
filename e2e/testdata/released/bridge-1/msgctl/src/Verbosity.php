<?php

// Written by msgctl setup-bridge, which overwrites any change.

declare(strict_types=1);

namespace Msgctl;

use Symfony\Component\Console\Event\ConsoleCommandEvent;
use Symfony\Component\Console\Output\OutputInterface;

/**
 * msgctl passes --quiet only to be spared the banner of each new process. This undoes it
 * once the worker runs, or Monolog's console handler would drop the application's warnings.
 */
final class Verbosity
{
    private ?OutputInterface $output = null;

    public function noteCommand(ConsoleCommandEvent $event): void
    {
        $this->output ??= $event->getOutput();
    }

    public function restore(): void
    {
        if (false !== getenv('MSGCTL_RELEASE') && $this->output?->isQuiet()) {
            $this->output->setVerbosity(OutputInterface::VERBOSITY_NORMAL);
        }
    }
}
