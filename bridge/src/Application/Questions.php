<?php

declare(strict_types=1);

namespace Msgctl\Application;

use Msgctl\Doctrine\Places;
use Msgctl\Locks;
use Msgctl\Protocol\Encoded;
use Msgctl\Serializers;
use Msgctl\Worker\Release;
use Psr\Container\ContainerInterface;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Stamp\SerializedMessageStamp;
use Symfony\Component\Messenger\Transport\Sender\SendersLocatorInterface;

/**
 * Answers what msgctl cannot work out without the application's code. No handler runs here.
 */
final class Questions
{
    /** @param ContainerInterface $stock Symfony's two serializers as "php" and "json", which ask for no signature */
    public function __construct(
        private Serializers $serializers,
        private ContainerInterface $stock,
        private SendersLocatorInterface $senders,
        private Places $places,
        private Locks $locks,
        private Release $release,
        private Handlers $handlers,
    ) {
    }

    /**
     * @param array<string, mixed> $question
     *
     * @return array<string, mixed>
     */
    public function answer(array $question): array
    {
        return match ($question['ask']) {
            'places' => ['places' => (object) $this->places->find($question['tables'])],
            'stop' => ['stopRequestedAt' => $this->release->stopRequestedAt($question['transports'])],
            'senders' => ['transports' => $this->findSenders($question['class'])],
            'decode' => ['class' => $this->decode($question)->getMessage()::class],
            'try' => ['faults' => $this->findFaults($question['trials'])],
            'convert' => $this->convert($question),
            'discard' => $this->discard($this->decode($question)),
        };
    }

    /** @return list<string>|null null if the application has no such class */
    private function findSenders(string $class): ?array
    {
        if (!class_exists($class)) {
            return null;
        }
        $names = [];
        $blank = (new \ReflectionClass($class))->newInstanceWithoutConstructor();
        foreach ($this->senders->getSenders(new Envelope($blank)) as $alias => $sender) {
            $names[] = preg_replace('/^messenger\.transport\./', '', (string) $alias);
        }

        return $names;
    }

    /**
     * @param list<array<string, mixed>> $trials each a message, and the transport on which it needs a handler, if any
     *
     * @return list<array{index: int, class?: string, error?: string}>
     */
    private function findFaults(array $trials): array
    {
        $faults = [];
        foreach ($trials as $index => $trial) {
            try {
                $envelope = $this->decode($trial);
            } catch (\Throwable $e) {
                $faults[] = ['index' => $index, 'error' => $e->getMessage() ?: $e::class];

                continue;
            }
            if (isset($trial['receivedFrom']) && !$this->handlers->existFor($envelope, $trial['receivedFrom'])) {
                $faults[] = ['index' => $index, 'class' => $envelope->getMessage()::class];
            }
        }

        return $faults;
    }

    /** @param array<string, mixed> $question a message, and either the transport that it is from or its stock encoding */
    private function decode(array $question): Envelope
    {
        $serializer = isset($question['from']) ? $this->serializers->of($question['from']) : $this->stock->get($question['encoding']);
        $headers = json_decode($question['headers'] ?: '[]', true, flags: \JSON_THROW_ON_ERROR);

        return Serializers::decode($serializer, new Encoded($question['body'], $headers ?? []));
    }

    /**
     * @param array<string, mixed> $question a message, the transport that it is for, and the classes of stamps to take off
     *
     * @return array{body: string, headers: string}
     */
    private function convert(array $question): array
    {
        $envelope = $this->decode($question);
        if (!isset($question['from'])) {
            self::checkComplete($envelope->getMessage());
        }
        // With a SerializedMessageStamp, a serializer would reuse the old body.
        foreach ([...$question['without'] ?? [], SerializedMessageStamp::class] as $class) {
            $envelope = $envelope->withoutAll($class);
        }
        $encoded = $this->serializers->encode($envelope, $question['to']);

        return ['body' => base64_encode($encoded->body), 'headers' => $encoded->headersAsJson()];
    }

    /** PHP's serializer calls no constructor, so a field that a new message lacks would fail only in its handler. */
    private static function checkComplete(object $message): void
    {
        $given = array_map(static fn (int|string $key): string => preg_replace('/^\0.*\0/', '', "$key"), array_keys((array) $message));
        foreach ((new \ReflectionObject($message))->getProperties() as $property) {
            if ($property->isPromoted() && !\in_array($property->name, $given, true)) {
                throw new \InvalidArgumentException("it lacks the field \"$property->name\"");
            }
        }
    }

    /** @return array{} */
    private function discard(Envelope $envelope): array
    {
        $this->locks->release($envelope);

        return [];
    }
}
