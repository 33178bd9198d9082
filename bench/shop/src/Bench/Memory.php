<?php

declare(strict_types=1);

namespace App\Bench;

use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Transport\Serialization\SerializerInterface;
use Symfony\Component\Messenger\Transport\TransportFactoryInterface;
use Symfony\Component\Messenger\Transport\TransportInterface;

/** A transport that costs nothing but decoding. It gives out numbered copies of the message in the file "body". */
final class Memory implements TransportFactoryInterface, TransportInterface
{
    private SerializerInterface $serializer;
    private string $body;
    private int $given = 0;

    public function supports(string $dsn, array $options): bool
    {
        return 'memory://' === $dsn;
    }

    public function createTransport(string $dsn, array $options, SerializerInterface $serializer): TransportInterface
    {
        $this->serializer = $serializer;

        return $this;
    }

    public function get(): iterable
    {
        $envelope = $this->serializer->decode(['body' => $this->body ??= file_get_contents('body')]);
        $envelope->getMessage()->n = ++$this->given;

        return [$envelope];
    }

    public function ack(Envelope $envelope): void
    {
    }

    public function reject(Envelope $envelope): void
    {
    }

    public function send(Envelope $envelope): Envelope
    {
        throw new \LogicException('Nothing is sent to this transport.');
    }
}
