<?php

declare(strict_types=1);

namespace Msgctl\Protocol;

use Msgctl\HandlerDied;
use Msgctl\HandlerTimeout;
use Msgctl\MessageRefused;

/**
 * A message that msgctl hands to the worker.
 */
final class Record
{
    /** Is empty if the application does not know the transport that takes its failure. */
    public string $failureTransport = '';
    /** As msgctl has kept count. */
    public int $retries = 0;
    public bool $mayJoinBatch = false;
    public bool $isRateLimited = false;
    /** Whether a broken connection would still cost no attempt. */
    public bool $hasFreeBreak = false;
    /** Whether it is an open breaker's probe, and on its last attempt. */
    public bool $isSpared = false;
    public ?InboxEntry $inbox = null;
    /** Is null for a row of a table. */
    public ?Delivery $delivery = null;
    /** If this is set, the message has failed already, and only its listeners are yet to hear of that. */
    public ?\Throwable $failure = null;
    public ?string $traceparent = null;
    public string $tracestate = '';

    public function __construct(public string $id, public string $transport, public Encoded $message)
    {
    }

    /** @param array<string, mixed> $line */
    public static function fromLine(array $line): self
    {
        $record = new self($line['id'], $line['transport'], Encoded::fromArray($line));
        $record->failureTransport = $line['failure_transport'] ?? '';
        $record->retries = $line['retries'] ?? 0;
        $record->mayJoinBatch = $line['batch'] ?? false;
        $record->isRateLimited = $line['limit'] ?? false;
        $record->hasFreeBreak = $line['free_break'] ?? false;
        $record->isSpared = $line['spared'] ?? false;
        $record->inbox = isset($line['inbox']) ? new InboxEntry(...$line['inbox']) : null;
        $record->delivery = isset($line['delivery']) ? new Delivery(...$line['delivery']) : null;
        $record->failure = isset($line['failure']) ? self::failure(...$line['failure']) : null;
        $record->traceparent = $line['traceparent'] ?? null;
        $record->tracestate = $line['tracestate'] ?? '';

        return $record;
    }

    private static function failure(string $kind, string $message, int $code): \Throwable
    {
        return match ($kind) {
            'timeout' => new HandlerTimeout($message, $code),
            'death' => new HandlerDied($message, $code),
            'refusal' => new MessageRefused($message, $code),
        };
    }
}
