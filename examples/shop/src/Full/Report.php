<?php

declare(strict_types=1);

namespace App\Full;

use Doctrine\DBAL\Connection;
use Symfony\Component\Scheduler\Attribute\AsPeriodicTask;

/** Notes the total of the views so far. */
#[AsPeriodicTask('2 seconds')]
final class Report
{
    public function __construct(private Connection $db)
    {
    }

    public function __invoke(): void
    {
        $this->db->executeStatement('INSERT INTO reports (views, pid) SELECT coalesce(sum(views), 0), ? FROM view_counts', [getmypid()]);
    }
}
