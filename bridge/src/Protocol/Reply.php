<?php

declare(strict_types=1);

namespace Msgctl\Protocol;

use Symfony\Component\Messenger\Exception\HandlerFailedException;

/**
 * What has become of a message. msgctl carries it out, and does not judge it again.
 */
final class Reply implements \JsonSerializable
{
    public const ACK = 'ack';
    public const RETRY = 'retry';
    public const FAIL = 'fail';
    /** It counts as an attempt, but no listener has heard of it. */
    public const CRASH = 'crash';
    public const UNDECODABLE = 'undecodable';

    // These are no attempt.
    public const UNAVAILABLE = 'unavailable';
    /** A connection or a transaction broke on a server that is well. */
    public const BROKEN = 'broken';
    public const LIMITED = 'limited';
    /** It is to run again, outside a batch. */
    public const ALONE = 'alone';
    /** It has joined a batch, and its outcome goes with a later line. */
    public const DEFERRED = 'deferred';
    public const FLUSHED = 'flushed';

    public ?string $errorClass = null;
    public ?string $errorCode = null;
    public ?Resend $resend = null;
    public ?float $delayMs = null;
    /** With RETRY or FAIL: a listener has stored the message by itself, so only the original is left to delete. */
    public ?bool $elsewhere = null;
    /** With FAIL: the error was not unrecoverable, so an outage may be its cause. */
    public ?bool $exhausted = null;
    public ?bool $duplicate = null;
    /** Of a message that is or was deferred. */
    public ?int $number = null;
    /** This process takes no further message. */
    public ?bool $stopping = null;
    /** It has lost a database, as the other processes are likely to have too. */
    public ?bool $disconnected = null;

    public function __construct(public string $result, public ?string $error = null)
    {
    }

    /** Describes an error as ErrorDetailsStamp does. */
    public static function about(string $result, \Throwable $error): self
    {
        if ($error instanceof HandlerFailedException) {
            $error = $error->getPrevious() ?? $error;
        }
        $reply = new self($result, $error->getMessage());
        $reply->errorClass = $error::class;
        $reply->errorCode = (string) $error->getCode();

        return $reply;
    }

    public function stopping(bool $stopping = true): self
    {
        $this->stopping = $this->stopping || $stopping ?: null;

        return $this;
    }

    /** @return array<string, mixed> */
    public function jsonSerialize(): array
    {
        return array_filter((array) $this, static fn (mixed $value): bool => null !== $value);
    }
}
