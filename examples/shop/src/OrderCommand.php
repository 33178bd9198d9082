<?php

declare(strict_types=1);

namespace App;

use App\Message\OrderPlaced;
use Doctrine\DBAL\Connection;
use Symfony\Component\Console\Attribute\AsCommand;
use Symfony\Component\Console\Command\Command;
use Symfony\Component\Console\Input\InputArgument;
use Symfony\Component\Console\Input\InputInterface;
use Symfony\Component\Console\Output\OutputInterface;
use Symfony\Component\Messenger\MessageBusInterface;

#[AsCommand('app:order', 'Place an order')]
final class OrderCommand extends Command
{
    public function __construct(private Connection $db, private MessageBusInterface $bus)
    {
        parent::__construct();
    }

    protected function configure(): void
    {
        $this->addArgument('customer', InputArgument::REQUIRED)->addArgument('cents', InputArgument::REQUIRED);
    }

    protected function execute(InputInterface $input, OutputInterface $output): int
    {
        [$customer, $cents] = [(string) $input->getArgument('customer'), (int) $input->getArgument('cents')];
        // The queue is on the same connection, so the order and its message commit together.
        $this->db->transactional(function () use ($customer, $cents): void {
            $id = (int) $this->db->fetchOne('INSERT INTO orders (customer, cents) VALUES (?, ?) RETURNING id', [$customer, $cents]);
            $this->bus->dispatch(new OrderPlaced($id, $customer, $cents));
        });

        return self::SUCCESS;
    }
}
