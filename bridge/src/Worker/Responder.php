<?php

declare(strict_types=1);

namespace Msgctl\Worker;

use Msgctl\Doctrine\Health;
use Msgctl\Doctrine\Inbox;
use Msgctl\Protocol\Reply;

/**
 * Answers each line from msgctl with one line, once the worker is done with it.
 *
 * A message that joins a batch is answered with "deferred", and its outcome goes with a later line.
 */
final class Responder
{
    /** The id of the line that is yet to be answered. */
    private ?string $owed = null;
    private bool $owesFlush = false;

    public function __construct(
        private Launch $launch,
        private Attempts $attempts,
        private Fitness $fitness,
        private Inbox $inbox,
        private Replies $replies,
        private Health $health,
    ) {
    }

    public function owe(string $id, bool $isFlush): void
    {
        $this->owed = $id;
        $this->owesFlush = $isFlush;
    }

    public function owesReply(): bool
    {
        return null !== $this->owed;
    }

    public function finish(): void
    {
        if (null === $this->owed) {
            return;
        }
        $attempt = $this->attempts->current();
        $batch = $this->attempts->batch;
        if ($this->owesFlush) {
            $this->reply(new Reply(Reply::FLUSHED));
        } elseif ($attempt->deferred && !$attempt->isSettled()) {
            $batch->add($attempt);
            $reply = new Reply(Reply::DEFERRED);
            $reply->number = $attempt->number;
            $this->reply($reply);
        } else {
            $attempt->endedBatch = $attempt->endedBatch || !$attempt->deferred && $batch->hasUndone();
            $this->reply($this->replies->after($attempt));
        }
    }

    public function reply(Reply $reply): void
    {
        $earlier = $this->takeEarlier($this->owesFlush);
        $reply->disconnected = $this->fitness->isDisconnected() ?: null;
        $reply->stopping($this->fitness->isDisconnected());
        foreach ($earlier as $other) {
            $reply->stopping((bool) $other->stopping);
        }
        $this->send($reply, array_filter(['earlier' => $earlier, 'writable' => $this->health->findWritable()]));
        $this->attempts->end();
        $this->inbox->forget();
        $this->fitness->noteWork((bool) $reply->stopping);
    }

    /** @param array<string, mixed> $more */
    public function send(Reply $reply, array $more = []): void
    {
        $this->launch->pipe()->write(['id' => $this->owed] + $reply->jsonSerialize() + $more);
        $this->owed = null;
    }

    /** @return list<Reply> the outcomes of the deferred messages that are settled, or after a flush of all */
    public function takeEarlier(bool $flushed): array
    {
        $earlier = [];
        foreach ($this->attempts->batch->take($flushed) as $attempt) {
            $reply = $this->replies->after($attempt);
            $reply->number = $attempt->number;
            $earlier[] = $reply;
        }

        return $earlier;
    }
}
