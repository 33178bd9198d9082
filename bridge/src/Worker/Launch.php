<?php

declare(strict_types=1);

namespace Msgctl\Worker;

use Msgctl\Protocol\Pipe;
use Msgctl\Protocol\Setup;
use Symfony\Component\Console\Event\ConsoleCommandEvent;
use Symfony\Component\Console\Output\ConsoleOutputInterface;
use Symfony\Component\Console\Output\OutputInterface;

/**
 * Knows whether msgctl has started this messenger:consume, and what for.
 *
 * msgctl says so with an option that only this bundle adds. Without the bundle the command fails, and takes no message.
 */
final class Launch
{
    public const OPTION = 'msgctl';
    /** The messages come from msgctl. With any other value, msgctl only keeps Symfony's worker running. */
    private const PIPED = 'pipe';
    /** The worker runs a schedule, for as long as msgctl renews its turn. */
    private const IN_TURN = 'turn';

    private ?string $mode = null;
    private ?Pipe $pipe = null;
    private ?Pipe $renewals = null;
    private ?Setup $setup = null;
    private ?OutputInterface $output = null;
    private ?int $verbosity = null;

    public function noteCommand(ConsoleCommandEvent $event): void
    {
        $input = $event->getInput();
        if (null !== $this->mode || 'messenger:consume' !== $event->getCommand()?->getName()) {
            return;
        }
        $this->output = $event->getOutput();
        $this->mode = $input->getParameterOption('--'.self::OPTION, null, true);
        if (self::PIPED === $this->mode) {
            $this->pipe = Pipe::open();
            $this->setup = Setup::fromJson($this->pipe->greeting);
        } elseif (self::IN_TURN === $this->mode) {
            $this->renewals = Pipe::open();
        }
    }

    public function isPiped(): bool
    {
        return null !== $this->pipe;
    }

    public function pipe(): Pipe
    {
        return $this->pipe;
    }

    public function renewals(): ?Pipe
    {
        return $this->renewals;
    }

    public function setup(): Setup
    {
        return $this->setup ??= new Setup();
    }

    public function errorOutput(): ?OutputInterface
    {
        return $this->output instanceof ConsoleOutputInterface ? $this->output->getErrorOutput() : $this->output;
    }

    /** Keeps the banner of each new process out of msgctl's log. Nothing else is printed between this call and the worker's start. */
    public function muteBanner(): void
    {
        if (null !== $this->mode) {
            $this->verbosity ??= $this->output->getVerbosity();
            $this->output->setVerbosity(min($this->verbosity, OutputInterface::VERBOSITY_QUIET));
        }
    }

    public function unmute(): void
    {
        if (null !== $this->verbosity) {
            $this->output->setVerbosity($this->verbosity);
            $this->verbosity = null;
        }
    }
}
