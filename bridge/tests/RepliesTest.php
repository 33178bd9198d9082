<?php

declare(strict_types=1);

namespace Msgctl\Tests;

use Msgctl\Doctrine\Connections;
use Msgctl\Doctrine\Inbox;
use Msgctl\Protocol\Record;
use Msgctl\Protocol\Reply;
use Msgctl\Serializers;
use Msgctl\Worker\Attempt;
use Msgctl\Worker\Attempts;
use Msgctl\Worker\Batch;
use Msgctl\Worker\Failure;
use Msgctl\Worker\ReceiverStamps;
use Msgctl\Worker\Replies;
use PHPUnit\Framework\TestCase;
use Symfony\Component\DependencyInjection\ServiceLocator;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Event\WorkerMessageFailedEvent;
use Symfony\Component\Messenger\Stamp\DelayStamp;
use Symfony\Component\Messenger\Stamp\HandledStamp;
use Symfony\Component\Messenger\Stamp\RedeliveryStamp;
use Symfony\Component\Messenger\Transport\Serialization\PhpSerializer;

final class RepliesTest extends TestCase
{
    private Attempt $attempt;

    protected function setUp(): void
    {
        $record = Record::fromLine(['id' => '7', 'transport' => 'high', 'failure_transport' => 'failed', 'body' => '']);
        $this->attempt = (new Attempts(new Batch([])))->begin($record, new Envelope(new \stdClass()), ReceiverStamps::of($record));
    }

    public function testSuccessNeedsBothTheEventAndTheAck(): void
    {
        foreach ([[true, [], 'crash'], [false, ['ack'], 'crash'], [true, ['ack', 'reject'], 'crash'], [true, ['ack'], 'ack']] as $case) {
            [$this->attempt->handled, $this->attempt->calls, $want] = $case;
            $this->assertSame($want, $this->reply()->result);
        }
        $this->assertSame('{"result":"ack"}', json_encode($this->reply()));
    }

    public function testRetryIsEncodedForItsTransport(): void
    {
        $this->failWith()->retry = $this->attempt->received->with(new DelayStamp(250), new RedeliveryStamp(1));
        $reply = $this->reply();

        $this->assertSame(['retry', 250.0, 'high'], [$reply->result, $reply->delayMs, $reply->resend->transport]);
    }

    public function testMessageThatNobodyHasSentAnywhereIsKept(): void
    {
        $this->failWith()->event->setForRetry();
        $reply = $this->reply();

        $this->assertSame(['fail', null, true], [$reply->result, $reply->elsewhere, $reply->resend->unsent]);
    }

    public function testAnAlertIsNoReasonToDeleteTheMessage(): void
    {
        $failure = $this->failWith();
        $failure->event->setForRetry();
        $failure->sent[] = new \ArrayObject();

        $this->assertNull($this->reply()->elsewhere);
    }

    public function testMessageThatAListenerHasStoredIsDeleted(): void
    {
        $this->failWith()->sent[] = $this->attempt->received->getMessage();

        $this->assertTrue($this->reply()->elsewhere);
    }

    public function testOutageKeepsOnlyTheProgressThatStands(): void
    {
        $failed = $this->attempt->received->with(new HandledStamp(null, 'first'));
        $this->failWith($this->attempt->withoutUndoneWork($failed))->excuse = new Reply(Reply::UNAVAILABLE);
        $this->assertStringContainsString('first', $this->reply()->resend->body);

        $this->attempt->isAllOrNothing = true;
        $this->failWith($this->attempt->withoutUndoneWork($failed))->excuse = new Reply(Reply::UNAVAILABLE);
        $this->assertNull($this->reply()->resend);
    }

    private function failWith(?Envelope $envelope = null): Failure
    {
        $event = new WorkerMessageFailedEvent($envelope ?? $this->attempt->received, 'high', new \RuntimeException('boom'));

        return $this->attempt->failure = new Failure($event);
    }

    private function reply(): Reply
    {
        $serializer = static fn () => new PhpSerializer();
        $serializers = new Serializers(new ServiceLocator(['high' => $serializer, 'failed' => $serializer]));

        return (new Replies($serializers, new Connections(null), new Inbox(null, [], [])))->after($this->attempt);
    }
}
