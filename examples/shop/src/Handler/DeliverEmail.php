<?php

declare(strict_types=1);

namespace App\Handler;

use App\Message\SendEmail;
use Doctrine\DBAL\Connection;
use Symfony\Component\Messenger\Attribute\AsMessageHandler;
use Symfony\Component\Messenger\Exception\UnrecoverableMessageHandlingException;

/** Writes to a table, where a real shop would call its mailer. */
#[AsMessageHandler]
final class DeliverEmail
{
    public function __construct(private Connection $db)
    {
    }

    public function __invoke(SendEmail $email): void
    {
        if (!str_contains($email->to, '@')) {
            throw new UnrecoverableMessageHandlingException("\"$email->to\" is not an address.");
        }
        $this->db->insert('sent_mail', ['recipient' => $email->to, 'subject' => $email->subject]);
    }
}
