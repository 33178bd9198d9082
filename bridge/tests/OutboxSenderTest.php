<?php

declare(strict_types=1);

namespace Msgctl\Tests;

use Msgctl\Doctrine\Connections;
use Msgctl\Doctrine\Rows;
use Msgctl\Outbox\Guard;
use Msgctl\Outbox\OutboxSender;
use Msgctl\Outbox\RowStamp;
use Msgctl\Serializers;
use Msgctl\TransportSerializer;
use Msgctl\Worker\Attempts;
use Msgctl\Worker\Batch;
use Msgctl\Worker\Launch;
use PHPUnit\Framework\TestCase;
use Symfony\Component\DependencyInjection\ServiceLocator;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Event\WorkerMessageReceivedEvent;
use Symfony\Component\Messenger\Stamp\DelayStamp;
use Symfony\Component\Messenger\Stamp\RedeliveryStamp;
use Symfony\Component\Messenger\Transport\Sender\SenderInterface;
use Symfony\Component\Messenger\Transport\Serialization\PhpSerializer;

final class OutboxSenderTest extends TestCase
{
    /** @var list<array{string, Envelope}> */
    private array $sent = [];

    public function testRowIsEncodedForItsTargetAndWaitsInTheOutbox(): void
    {
        $message = new \ArrayObject(['order' => 7]);
        $returned = $this->sender('amqp://broker')->send(new Envelope($message, [new DelayStamp(500)]));

        [[$transport, $envelope]] = $this->sent;
        $row = (new TransportSerializer(new PhpSerializer(), new Attempts(new Batch([]))))->encode($envelope);
        $this->assertSame('outbox', $transport);
        $this->assertSame(500, $envelope->last(DelayStamp::class)->getDelay());
        $this->assertSame(['X-Msgctl-Target' => 'orders', 'X-Msgctl-Encoding' => 'target'], $row['headers']);
        $this->assertEquals(new Envelope($message), (new PhpSerializer())->decode($row));
        $this->assertNull($returned->last(RowStamp::class));
    }

    public function testRetryAndATargetInsidePhpSkipTheOutbox(): void
    {
        $envelope = new Envelope(new \stdClass());
        $this->sender('amqp://broker')->send($envelope->with(new RedeliveryStamp(1)));
        $this->sender('sync://')->send($envelope);
        $this->sender('in-memory://?serialize=true')->send($envelope);

        $this->assertSame(['target', 'target', 'target'], array_column($this->sent, 0));
    }

    public function testRowThatCannotBeDecodedIsMarkedAndNotRejected(): void
    {
        $serializer = new TransportSerializer(new PhpSerializer(), new Attempts(new Batch([])));
        $envelope = $serializer->decode(['body' => '{"order":7}', 'headers' => ['X-Msgctl-Target' => 'orders']]);

        $this->expectExceptionMessage('only msgctl can forward it');
        $rows = new Rows(new ServiceLocator([]), new Connections(null));
        (new Guard([], [], new Launch(), $rows, null))->checkMessage(new WorkerMessageReceivedEvent($envelope, 'db_outbox'));
    }

    private function sender(string $dsn): OutboxSender
    {
        $transport = function (string $name): SenderInterface {
            $sender = $this->createStub(SenderInterface::class);
            $sender->method('send')->willReturnCallback(function (Envelope $envelope) use ($name): Envelope {
                $this->sent[] = [$name, $envelope];

                return $envelope;
            });

            return $sender;
        };
        $serializers = new Serializers(new ServiceLocator(['orders' => static fn () => new PhpSerializer()]));

        return new OutboxSender('orders', $dsn, static fn () => $transport('target'), static fn () => $transport('outbox'), $serializers);
    }
}
