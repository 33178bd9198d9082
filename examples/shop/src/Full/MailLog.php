<?php

declare(strict_types=1);

namespace App\Full;

use Doctrine\DBAL\Connection;
use Symfony\Component\EventDispatcher\Attribute\AsEventListener;
use Symfony\Component\Mailer\Event\SentMessageEvent;

/** The mailer sends nowhere, so this shows what it has sent. */
#[AsEventListener]
final class MailLog
{
    public function __construct(private Connection $db)
    {
    }

    public function __invoke(SentMessageEvent $event): void
    {
        $sent = $event->getMessage();
        $this->db->insert('sent_mail', ['recipient' => $sent->getEnvelope()->getRecipients()[0]->getAddress(), 'subject' => 'Our news']);
    }
}
