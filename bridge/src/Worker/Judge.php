<?php

declare(strict_types=1);

namespace Msgctl\Worker;

use Msgctl\Doctrine\Health;
use Msgctl\Doctrine\Inbox;
use Msgctl\Errors;
use Msgctl\Protocol\Record;
use Msgctl\Protocol\Reply;
use Msgctl\Unavailable;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Event\WorkerMessageFailedEvent;

/**
 * Decides whether a failure counts as an attempt. Nothing else does, in PHP or in msgctl.
 */
final class Judge
{
    public function __construct(private Batch $batch, private Fitness $fitness, private Inbox $inbox, private Health $health)
    {
    }

    /** @return Reply|null null for an attempt, after which the application's listeners decide */
    public function findExcuse(Attempt $attempt, WorkerMessageFailedEvent $event): ?Reply
    {
        $error = $event->getThrowable();
        if (null !== $attempt->record->failure) { // msgctl has seen it fail
            return null;
        }
        $excuse = $this->blameBatch($attempt, $event->getEnvelope());
        if (null !== $excuse) {
            return $excuse;
        }
        $isUnrecoverable = Errors::isUnrecoverable($error);
        if (!$isUnrecoverable && null !== $this->inbox->obstacle()) {
            return new Reply(Reply::UNAVAILABLE, $this->inbox->obstacle());
        }
        if (!$isUnrecoverable && $this->fitness->hasLostCode($error)) {
            return Reply::about(Reply::UNAVAILABLE, $error)->stopping();
        }

        $excuse = $this->blameDatabase($attempt->record, $error, $isUnrecoverable);

        return $isUnrecoverable ? null : $excuse ?? self::blameService($attempt->record, $error);
    }

    /** If several handlers have failed, each must have said that its service is down. */
    private static function blameService(Record $record, \Throwable $error): ?Reply
    {
        $outages = array_map([self::class, 'findOutage'], Errors::wrapped($error) ?: [$error]);
        if (\in_array(null, $outages, true)) {
            return $record->isSpared ? Reply::about(Reply::UNAVAILABLE, $error) : null;
        }
        $reply = Reply::about(Reply::UNAVAILABLE, $error);
        $reply->delayMs = max(array_map(static fn (Unavailable $outage): int => $outage->getRetryDelay() ?? 0, $outages));

        return $reply;
    }

    private static function findOutage(\Throwable $error): ?Unavailable
    {
        foreach (Errors::causes($error) as $cause) {
            if ($cause instanceof Unavailable) {
                return $cause;
            }
        }

        return null;
    }

    /** A message of a batch is judged only by its own nack. If anything else has gone wrong, it runs again on its own. */
    private function blameBatch(Attempt $attempt, Envelope $failed): ?Reply
    {
        if (0 === $attempt->number || $attempt->endedBatch || !$attempt->deferred && $this->batch->hasUndone()) {
            return Replies::afterEndedBatch();
        }
        $isOwnFault = 'nack' === $attempt->verdict && !$attempt->isStampedAsBatched($failed) && !$attempt->undone;
        if ($attempt->deferred && (!$isOwnFault || $this->fitness->isUnfit())) {
            return Replies::afterSpoiltBatch($attempt);
        }

        return null;
    }

    private function blameDatabase(Record $record, \Throwable $error, bool $isUnrecoverable): ?Reply
    {
        $trouble = $this->health->diagnose($error);
        $result = match (true) {
            $isUnrecoverable || null === $trouble => null,
            Health::UNWELL === $trouble => Reply::UNAVAILABLE,
            $record->hasFreeBreak => Reply::BROKEN,
            default => null,
        };
        if (Health::UNWELL === $trouble || Health::LOST === $trouble) {
            $this->fitness->noteDisconnection();
        }

        return null === $result ? null : Reply::about($result, $error);
    }
}
