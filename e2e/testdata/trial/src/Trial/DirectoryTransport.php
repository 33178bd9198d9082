<?php

declare(strict_types=1);

namespace App\Trial;

use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Stamp\TransportMessageIdStamp;
use Symfony\Component\Messenger\Transport\Serialization\SerializerInterface;
use Symfony\Component\Messenger\Transport\TransportFactoryInterface;
use Symfony\Component\Messenger\Transport\TransportInterface;

/** directory://NAME, a kind of transport that msgctl has no driver for. */
final class DirectoryTransport implements TransportFactoryInterface
{
    /** @param array<string, mixed> $options */
    public function supports(string $dsn, array $options): bool
    {
        return str_starts_with($dsn, 'directory://');
    }

    /** @param array<string, mixed> $options */
    public function createTransport(string $dsn, array $options, SerializerInterface $serializer): TransportInterface
    {
        return new class(substr($dsn, 12), $serializer) implements TransportInterface {
            public function __construct(private string $name, private SerializerInterface $serializer)
            {
            }

            /** @return iterable<Envelope> */
            public function get(int $fetchSize = 1): iterable
            {
                foreach (\array_slice(glob("$this->name.*.message"), 0, 1) as $file) {
                    yield $this->serializer->decode(['body' => file_get_contents($file)])->with(new TransportMessageIdStamp($file));
                }
            }

            public function ack(Envelope $envelope): void
            {
                unlink($envelope->last(TransportMessageIdStamp::class)->getId());
            }

            public function reject(Envelope $envelope): void
            {
                $this->ack($envelope);
            }

            public function send(Envelope $envelope): Envelope
            {
                file_put_contents($file = uniqid("$this->name.", true), $this->serializer->encode($envelope)['body']);
                rename($file, "$file.message");

                return $envelope;
            }
        };
    }
}
