<?php

declare(strict_types=1);

namespace App\Trial;

use Doctrine\Persistence\ManagerRegistry;
use Symfony\Component\Messenger\Attribute\AsMessageHandler;

#[AsMessageHandler(priority: 1)]
final class First
{
    public function __construct(private ManagerRegistry $doctrine)
    {
    }

    public function __invoke(Job $job): void
    {
        if ('traced' === $job->do) {
            file_put_contents('traceparent', $_SERVER['TRACEPARENT']);
        }
        $this->doctrine->getManager()->flush(); // throws if it is closed
        $this->doctrine->getConnection()->insert('effects', ['effect' => "first $job->do"]);
    }
}
