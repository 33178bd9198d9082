<?php

declare(strict_types=1);

namespace Msgctl;

use Msgctl\Outbox\OutboxSender;
use Msgctl\Outbox\RowStamp;
use Msgctl\Protocol\Encoded;
use Msgctl\Worker\Attempts;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Transport\Serialization\SerializerInterface;

/**
 * Sits between each transport and its serializer, which is the one place that sees all that the transport sends and receives.
 */
final class TransportSerializer implements SerializerInterface
{
    public function __construct(private SerializerInterface $inner, private Attempts $attempts)
    {
    }

    /** @return array<string, mixed> */
    public function encode(Envelope $envelope): array
    {
        $encoded = $envelope->last(RowStamp::class)?->row->toArray() ?? $this->inner->encode($envelope);
        if (null !== $this->attempts->failure) {
            $this->attempts->failure->sent[] = $envelope->getMessage();
        }

        return $encoded;
    }

    /** @param array<string, mixed> $encodedEnvelope */
    public function decode(array $encodedEnvelope): Envelope
    {
        if (!isset($encodedEnvelope['headers'][OutboxSender::TARGET_HEADER])) {
            return $this->inner->decode($encodedEnvelope);
        }
        // The row is in its target's encoding, and a receiver would delete what it cannot decode.
        try {
            $envelope = $this->inner->decode($encodedEnvelope);
        } catch (\Throwable) {
            $envelope = new Envelope(new \stdClass());
        }

        return $envelope->with(new RowStamp(Encoded::fromArray($encodedEnvelope)));
    }
}
