<?php

declare(strict_types=1);

namespace Msgctl;

use Msgctl\Protocol\Encoded;
use Psr\Container\ContainerInterface;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Exception\MessageDecodingFailedException;
use Symfony\Component\Messenger\Transport\Serialization\SerializerInterface;

/**
 * The serializer of each transport.
 */
final class Serializers
{
    public function __construct(private ContainerInterface $byTransport)
    {
    }

    public function has(string $transport): bool
    {
        return $this->byTransport->has($transport);
    }

    public function of(string $transport): SerializerInterface
    {
        return $this->byTransport->get($transport);
    }

    public function encode(Envelope $envelope, string $transport): Encoded
    {
        return Encoded::fromArray($this->of($transport)->encode($envelope));
    }

    /** Throws for a message that cannot be decoded, on every version of Symfony. */
    public static function decode(SerializerInterface $serializer, Encoded $encoded): Envelope
    {
        $envelope = $serializer->decode($encoded->toArray());
        // From Symfony 8.1 a serializer returns its error as the message. If the body itself holds such an
        // error, Symfony has stored it earlier, and its middleware will decode the original again.
        $message = $envelope->getMessage();
        if ($message instanceof MessageDecodingFailedException && ($message->encodedEnvelope['body'] ?? '') === $encoded->body) {
            throw $message;
        }

        return $envelope;
    }
}
