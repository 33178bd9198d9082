<?php

declare(strict_types=1);

namespace Msgctl\Outbox;

use Msgctl\Doctrine\Rows;
use Msgctl\Worker\Launch;
use Psr\Log\LoggerInterface;
use Symfony\Component\Console\Output\OutputInterface;
use Symfony\Component\Messenger\Event\WorkerMessageReceivedEvent;
use Symfony\Component\Messenger\Stamp\SentToFailureTransportStamp;

/**
 * Keeps Symfony's own workers from breaking a promise that only msgctl.yaml makes.
 */
final class Guard
{
    /**
     * @param list<string>          $relayed the transports whose messages only msgctl can forward
     * @param array<string, string> $ignored for other transports, the setting that Symfony's worker does not honour
     */
    public function __construct(
        private array $relayed,
        private array $ignored,
        private Launch $launch,
        private Rows $rows,
        private ?LoggerInterface $logger,
    ) {
    }

    public function checkTransport(string $name): void
    {
        $name = preg_replace('/^messenger\.transport\./', '', $name);
        if (\in_array($name, $this->relayed, true)) {
            throw new \RuntimeException(
                "The transport \"$name\" is an outbox, whose messages Symfony would handle instead of forwarding them: "
                ."leave it out here, and run \"msgctl consume $name\"."
            );
        }
        if (isset($this->ignored[$name])) {
            $warning = "Symfony's worker ignores the setting \"{$this->ignored[$name]}\" that msgctl.yaml gives the transport \"$name\".";
            $this->logger?->warning($warning);
            $this->launch->errorOutput()?->writeln("Warning: $warning", OutputInterface::OUTPUT_RAW);
        }
    }

    /** The message stays where it is. This covers messenger:failed:retry, and a transport that is no longer an outbox. */
    public function checkMessage(WorkerMessageReceivedEvent $event): void
    {
        $envelope = $event->getEnvelope();
        $origin = $envelope->last(SentToFailureTransportStamp::class)?->getOriginalReceiverName();
        if ($this->launch->isPiped() || null === $envelope->last(RowStamp::class) && !\in_array($origin, $this->relayed, true)) {
            return;
        }
        $this->rows->release($event->getReceiverName(), $envelope);

        throw new \RuntimeException(
            "A message in \"{$event->getReceiverName()}\" is on its way from an outbox to another transport, and only msgctl can "
            .'forward it: run "msgctl consume" for the outbox, or "msgctl failed:retry" for a failure.'
        );
    }
}
