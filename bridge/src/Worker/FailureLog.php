<?php

declare(strict_types=1);

namespace Msgctl\Worker;

use Psr\Log\AbstractLogger;
use Psr\Log\LoggerInterface;

/** The log of Symfony's failure listener. Where that names the class of its sender, this gives the class of the real one. */
final class FailureLog extends AbstractLogger
{
    public function __construct(private CapturingSenders $senders, private ?LoggerInterface $log)
    {
    }

    public function log(mixed $level, mixed $message, array $context = []): void
    {
        if (CapturingSender::class === ($context['transport'] ?? null)) {
            $context['transport'] = $this->senders->realClass();
        }
        $this->log?->log($level, $message, $context);
    }
}
