<?php

declare(strict_types=1);

namespace App\Full;

use Symfony\Component\Console\Attribute\AsCommand;
use Symfony\Component\Console\Command\Command;
use Symfony\Component\Console\Input\InputArgument;
use Symfony\Component\Console\Input\InputInterface;
use Symfony\Component\Console\Output\OutputInterface;
use Symfony\Component\Mailer\MailerInterface;
use Symfony\Component\Messenger\MessageBusInterface;
use Symfony\Component\Mime\Email;

#[AsCommand('app:campaign', 'Send a newsletter, and count the views that it brings')]
final class CampaignCommand extends Command
{
    public function __construct(private MailerInterface $mailer, private MessageBusInterface $bus)
    {
        parent::__construct();
    }

    protected function configure(): void
    {
        $this->addArgument('readers', InputArgument::REQUIRED)->addArgument('views', InputArgument::REQUIRED);
    }

    protected function execute(InputInterface $input, OutputInterface $output): int
    {
        for ($n = 1; $n <= (int) $input->getArgument('readers'); ++$n) {
            $this->mailer->send((new Email())->from('shop@example.com')->to("reader$n@example.com")->subject('Our news')->text('Come and see.'));
        }
        for ($n = 1; $n <= (int) $input->getArgument('views'); ++$n) {
            $this->bus->dispatch(new ProductViewed($n));
        }

        return self::SUCCESS;
    }
}
