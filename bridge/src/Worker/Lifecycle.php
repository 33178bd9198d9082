<?php

declare(strict_types=1);

namespace Msgctl\Worker;

use Msgctl\Doctrine\Inbox;
use Msgctl\Errors;
use Msgctl\Protocol\Hello;
use Msgctl\Protocol\Reply;
use Msgctl\Version;
use Symfony\Component\Messenger\Event\WorkerStartedEvent;

/**
 * Tells msgctl when this process has started, is stopping, or has crashed.
 */
final class Lifecycle
{
    private const FATAL = \E_ERROR | \E_PARSE | \E_CORE_ERROR | \E_COMPILE_ERROR | \E_USER_ERROR;

    /** @param int $protocol as it was when the container was compiled, so that a stale cache shows */
    public function __construct(
        private Launch $launch,
        private Attempts $attempts,
        private Fitness $fitness,
        private Inbox $inbox,
        private Responder $responder,
        private Release $release,
        private int $protocol,
    ) {
    }

    public function sayHello(WorkerStartedEvent $event): void
    {
        if (!$this->launch->isPiped()) {
            return;
        }
        $this->fitness->watch($event->getWorker());
        $pid = getmypid();
        register_shutdown_function(function () use ($pid): void {
            if ($this->responder->owesReply() && getmypid() === $pid) { // not in a handler's fork
                $this->reportCrash();
            }
        });

        $hello = new Hello();
        $hello->hello = $this->protocol;
        $hello->symfony = Version::ofSymfony();
        $hello->directory = $this->release->directory;
        $hello->pid = \function_exists('pcntl_signal') ? $pid : 0;
        $hello->transports = $this->fitness->transports();
        $hello->stopRequestedAt = $this->release->stopRequestedAt($hello->transports);
        $hello->batching = $this->attempts->batch->handlers;
        $this->inbox->describeIn($hello);
        $this->launch->pipe()->write($hello);
    }

    /** The worker has flushed its batches by now, and has not begun on any record that is still in the pipe. */
    public function sayGoodbye(): void
    {
        if (!$this->launch->isPiped()) {
            return;
        }
        $this->launch->pipe()->write([
            'goodbye' => true,
            'earlier' => $this->responder->takeEarlier(flushed: true),
            'unfit' => $this->fitness->isUnfit(),
            'memory' => memory_get_usage(true),
            'stopRequestedAt' => $this->release->stopRequestedAt($this->fitness->transports()),
        ]);
    }

    private function reportCrash(): void
    {
        ini_set('memory_limit', '-1');
        $error = error_get_last();
        $isFatal = null !== $error && $error['type'] & self::FATAL;
        $cause = $isFatal ? "{$error['message']} in {$error['file']}:{$error['line']}" : 'PHP exited before the message was settled';
        $thrown = $this->attempts->current()?->failure?->event->getThrowable(); // and then a listener has crashed
        $reply = match (true) {
            null !== $thrown && Errors::isUnrecoverable($thrown) => Reply::about(Reply::FAIL, $thrown),
            $this->fitness->hasLostCode() => new Reply(Reply::UNAVAILABLE, 'the application\'s cache was cleared while it ran'),
            null !== $thrown => $this->attempts->current()->failure->excuse ?? Reply::about(Reply::RETRY, $thrown),
            default => new Reply(Reply::CRASH, $cause),
        };
        $this->responder->send($reply->stopping());
    }
}
