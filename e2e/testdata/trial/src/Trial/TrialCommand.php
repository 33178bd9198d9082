<?php

declare(strict_types=1);

namespace App\Trial;

use App\Priority\PriorityStamp;
use Doctrine\DBAL\Connection;
use Psr\Container\ContainerInterface;
use Symfony\Component\Console\Attribute\AsCommand;
use Symfony\Component\Console\Command\Command;
use Symfony\Component\Console\Input\InputArgument;
use Symfony\Component\Console\Input\InputInterface;
use Symfony\Component\Console\Input\InputOption;
use Symfony\Component\Console\Output\OutputInterface;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\MessageBusInterface;
use Symfony\Component\Messenger\Stamp;

#[AsCommand('trial', 'Send TRANSPORT:DO[:batch|:transaction|:batch-transaction]..., or list the failures')]
final class TrialCommand extends Command
{
    public function __construct(
        private MessageBusInterface $bus,
        private ContainerInterface $transports,
        private MessageBusInterface $defaultBus,
        private Connection $db,
    ) {
        parent::__construct();
    }

    protected function configure(): void
    {
        $this->addArgument('jobs', InputArgument::IS_ARRAY);
        $this->addOption('script', null, InputOption::VALUE_REQUIRED, 'A file to run instead, which sees $bus and $db');
    }

    protected function execute(InputInterface $input, OutputInterface $output): int
    {
        if (null !== $input->getOption('script')) {
            [$bus, $db] = [$this->defaultBus, $this->db];
            require $input->getOption('script');

            return self::SUCCESS;
        }
        foreach ($input->getArgument('jobs') as $job) {
            [$transport, $do, $kind] = explode(':', "$job:");
            $bus = new Stamp\BusNameStamp(str_ends_with($kind, 'transaction') ? 'transactional.bus' : 'messenger.bus.default');
            $this->bus->dispatch(new Envelope(str_starts_with($kind, 'batch') ? new Batched($do) : new Job($do), [new PriorityStamp($transport), $bus, ...('traced' === $do ? [new SpanStamp()] : [])]));
        }
        foreach ($input->getArgument('jobs') ? [] : $this->transports->get('failed')->all() as $envelope) {
            $error = $envelope->last(Stamp\ErrorDetailsStamp::class);
            $output->writeln(json_encode([
                $envelope->getMessage()->do,
                $envelope->last(Stamp\SentToFailureTransportStamp::class)->getOriginalReceiverName(),
                $error->getExceptionClass(), $error->getExceptionCode(), $error->getExceptionMessage(), null !== $error->getFlattenException(),
                array_map(static fn (Stamp\RedeliveryStamp $s): int => $s->getRetryCount(), $envelope->all(Stamp\RedeliveryStamp::class)),
                array_map(static fn (Stamp\HandledStamp $s): string => $s->getHandlerName(), $envelope->all(Stamp\HandledStamp::class)),
            ], \JSON_INVALID_UTF8_SUBSTITUTE), OutputInterface::OUTPUT_RAW);
        }

        return self::SUCCESS;
    }
}
