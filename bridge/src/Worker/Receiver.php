<?php

declare(strict_types=1);

namespace Msgctl\Worker;

use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Transport\Receiver\ReceiverInterface;

/**
 * Stands in for a transport, and never touches its queue.
 */
final class Receiver implements ReceiverInterface
{
    public function __construct(private string $transport, private Intake $intake, private Attempts $attempts)
    {
    }

    /** @return iterable<Envelope> */
    public function get(int $fetchSize = 1): iterable
    {
        return $this->intake->next($this->transport);
    }

    public function ack(Envelope $envelope): void
    {
        $this->attempts->of($envelope)->calls[] = 'ack';
    }

    public function reject(Envelope $envelope): void
    {
        $this->attempts->of($envelope)->calls[] = 'reject';
    }
}
