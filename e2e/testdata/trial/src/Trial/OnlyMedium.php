<?php

declare(strict_types=1);

namespace App\Trial;

use Doctrine\DBAL\Connection;
use Symfony\Component\Messenger\Attribute\AsMessageHandler;

#[AsMessageHandler(fromTransport: 'medium', priority: -1)]
final class OnlyMedium
{
    public function __construct(private Connection $db)
    {
    }

    public function __invoke(Job $job): void
    {
        $this->db->insert('effects', ['effect' => "medium $job->do"]);
    }
}
