<?php

declare(strict_types=1);

namespace Msgctl\Outbox;

use Msgctl\Protocol\Encoded;
use Msgctl\Serializers;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Stamp\DelayStamp;
use Symfony\Component\Messenger\Stamp\RedeliveryStamp;
use Symfony\Component\Messenger\Transport\Sender\SenderInterface;

/**
 * Writes a message to its transport's outbox, in whatever transaction is open. msgctl's relay forwards it.
 *
 * The row is encoded and signed as its target needs it, so the relay needs no PHP. Headers hold the rest, because a stamp of
 * this bundle would make the message undecodable wherever the bundle is missing.
 */
final class OutboxSender implements SenderInterface
{
    public const TARGET_HEADER = 'X-Msgctl-Target';
    private const ENCODING_HEADER = 'X-Msgctl-Encoding';
    private const STAMPS_HEADER = 'X-Msgctl-Sender-Stamps';
    /** The stamps of the brokers' packages tell a sender what to do, and serializers drop most of them. */
    private const SENDER_STAMP = '/^Symfony.Component.Messenger.Bridge.(?:Amqp|AmazonSqs|Beanstalkd).(?!.*ReceivedStamp$)/';

    /**
     * The transports are made only when they are needed, since Redis connects at once and may be down.
     *
     * @param \Closure(): SenderInterface $target
     * @param \Closure(): SenderInterface $outbox
     */
    public function __construct(
        private string $name,
        private string $dsn,
        private \Closure $target,
        private \Closure $outbox,
        private Serializers $serializers,
    ) {
    }

    public function send(Envelope $envelope): Envelope
    {
        $isInProcess = str_starts_with($this->dsn, 'sync:') || str_starts_with($this->dsn, 'in-memory:');
        if ($isInProcess || null !== $envelope->last(RedeliveryStamp::class)) {
            return ($this->target)()->send($envelope);
        }
        $row = new RowStamp($this->encode($envelope));

        return ($this->outbox)()->send($envelope->with($row))->withoutAll(RowStamp::class);
    }

    private function encode(Envelope $envelope): Encoded
    {
        $row = $this->serializers->encode($envelope->withoutAll(DelayStamp::class), $this->name); // it waits in the outbox
        $row->headers[self::TARGET_HEADER] = $this->name;
        $row->headers[self::ENCODING_HEADER] = 'target';
        if (!$row->isText()) {
            $row->body = base64_encode($row->body);
            $row->headers[self::ENCODING_HEADER] = 'target+base64';
        }
        $stamps = [];
        foreach (preg_grep(self::SENDER_STAMP, array_keys($envelope->all())) as $class) {
            $stamps[$class] = base64_encode(serialize($envelope->all($class)));
        }
        if ($stamps) {
            $row->headers[self::STAMPS_HEADER] = json_encode($stamps, \JSON_THROW_ON_ERROR);
        }

        return $row;
    }
}
