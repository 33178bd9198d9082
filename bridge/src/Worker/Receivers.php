<?php

declare(strict_types=1);

namespace Msgctl\Worker;

use Msgctl\Outbox\Guard;
use Psr\Container\ContainerInterface;
use Symfony\Component\Messenger\Transport\Receiver\ReceiverInterface;

/**
 * The receivers of messenger:consume: stand-ins when the messages come from msgctl, and otherwise the real ones.
 */
final class Receivers implements ContainerInterface
{
    public function __construct(
        private ContainerInterface $real,
        private Launch $launch,
        private Guard $guard,
        private Intake $intake,
        private Attempts $attempts,
    ) {
    }

    public function has(string $id): bool
    {
        return $this->real->has($id);
    }

    public function get(string $id): ReceiverInterface
    {
        if ($this->launch->isPiped()) {
            $receiver = new Receiver($id, $this->intake, $this->attempts);
        } else {
            $this->guard->checkTransport($id);
            $receiver = $this->real->get($id);
        }
        $this->launch->muteBanner();

        return $receiver;
    }
}
