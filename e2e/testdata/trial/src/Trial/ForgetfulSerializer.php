<?php

declare(strict_types=1);

namespace App\Trial;

use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Transport\Serialization\SerializerInterface;

/** Keeps no stamp, like many that are written for another system's messages. */
final class ForgetfulSerializer implements SerializerInterface
{
    /** @param array{body: string} $encodedEnvelope */
    public function decode(array $encodedEnvelope): Envelope
    {
        return new Envelope(new Job($encodedEnvelope['body']));
    }

    /** @return array{body: string} */
    public function encode(Envelope $envelope): array
    {
        return ['body' => $envelope->getMessage()->do];
    }
}
