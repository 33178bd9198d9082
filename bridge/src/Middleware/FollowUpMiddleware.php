<?php

declare(strict_types=1);

namespace Msgctl\Middleware;

use Msgctl\Doctrine\Inbox;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Middleware\MiddlewareInterface;
use Symfony\Component\Messenger\Middleware\StackInterface;
use Symfony\Component\Messenger\Stamp\ReceivedStamp;
use Symfony\Component\Messenger\Transport\Sender\SendersLocatorInterface;

/**
 * Has the inbox check where a follow-up goes. It comes just before the sending, when every stamp that steers the routing is there.
 */
final class FollowUpMiddleware implements MiddlewareInterface
{
    /** @var \WeakMap<object, true> */
    private \WeakMap $followUps;

    public function __construct(private Inbox $inbox, private SendersLocatorInterface $senders)
    {
        $this->followUps = new \WeakMap();
    }

    public function watch(object $message): void
    {
        $this->followUps[$message] = true;
    }

    public function handle(Envelope $envelope, StackInterface $stack): Envelope
    {
        $message = $envelope->getMessage();
        if ($this->inbox->isOpen() && isset($this->followUps[$message]) && null === $envelope->last(ReceivedStamp::class)) {
            foreach ($this->senders->getSenders($envelope) as $transport => $sender) {
                $this->inbox->checkFollowUp($message::class, (string) $transport);
            }
        }

        return $stack->next()->handle($envelope, $stack);
    }
}
