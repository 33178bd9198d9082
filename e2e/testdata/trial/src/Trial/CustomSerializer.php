<?php

declare(strict_types=1);

namespace App\Trial;

use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Stamp\NonSendableStampInterface;
use Symfony\Component\Messenger\Transport\Serialization\SerializerInterface;

final class CustomSerializer implements SerializerInterface
{
    /** @param array{body: string} $encodedEnvelope */
    public function decode(array $encodedEnvelope): Envelope
    {
        return unserialize(hex2bin($encodedEnvelope['body']));
    }

    /** @return array{body: string, headers: array<string, string>} */
    public function encode(Envelope $envelope): array
    {
        return ['body' => bin2hex(serialize($envelope->withoutStampsOfType(NonSendableStampInterface::class))), 'headers' => ['type' => 'hex']];
    }
}
