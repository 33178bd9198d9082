<?php

declare(strict_types=1);

namespace Msgctl\Worker;

use Msgctl\Protocol\Delivery;
use Msgctl\Protocol\Encoded;
use Msgctl\Protocol\Record;
use Msgctl\Version;
use Symfony\Component\Messenger\Bridge\AmazonSqs\Transport\AmazonSqsReceivedStamp;
use Symfony\Component\Messenger\Bridge\Amqp\Transport\AmqpReceivedStamp;
use Symfony\Component\Messenger\Bridge\Beanstalkd\Transport\BeanstalkdPriorityStamp;
use Symfony\Component\Messenger\Bridge\Beanstalkd\Transport\BeanstalkdReceivedStamp;
use Symfony\Component\Messenger\Bridge\Doctrine\Transport\DoctrineReceivedStamp;
use Symfony\Component\Messenger\Bridge\Redis\Transport\RedisReceivedStamp;
use Symfony\Component\Messenger\Stamp\StampInterface;
use Symfony\Component\Messenger\Stamp\TransportMessageIdStamp;

/**
 * Makes the stamps that Symfony's own receiver would put on a message.
 */
final class ReceiverStamps
{
    /** The version of Symfony from which each kind of receiver adds a TransportMessageIdStamp. */
    private const ID_SINCE = ['redis' => '6.4', 'beanstalkd' => '6.4', 'amqp' => '7.3', 'sqs' => '8.1'];

    /** @return non-empty-list<StampInterface> */
    public static function of(Record $record): array
    {
        $delivery = $record->delivery;
        if (null === $delivery) {
            $id = new TransportMessageIdStamp((int) $record->id);

            return class_exists(DoctrineReceivedStamp::class) ? [new DoctrineReceivedStamp($record->id), $id] : [$id];
        }
        $stamps = self::ofBroker($delivery, $record->message);
        if (!$stamps || '' !== $delivery->id && Version::isSymfonyAtLeast(self::ID_SINCE[$delivery->kind])) {
            $stamps[] = new TransportMessageIdStamp($delivery->id);
        }

        return $stamps;
    }

    /** @return list<StampInterface> none if the application lacks the broker's package, as it may if msgctl.yaml gives the DSN */
    private static function ofBroker(Delivery $delivery, Encoded $message): array
    {
        switch (true) {
            case 'amqp' === $delivery->kind && class_exists(AmqpReceivedStamp::class) && class_exists(\AMQPEnvelope::class):
                return [new AmqpReceivedStamp(self::amqpEnvelope($delivery, $message), $delivery->queue)];
            case 'redis' === $delivery->kind && class_exists(RedisReceivedStamp::class):
                return [new RedisReceivedStamp($delivery->id)];
            case 'sqs' === $delivery->kind && class_exists(AmazonSqsReceivedStamp::class):
                return [new AmazonSqsReceivedStamp($delivery->id)];
            case 'beanstalkd' === $delivery->kind && class_exists(BeanstalkdReceivedStamp::class):
                $received = new BeanstalkdReceivedStamp($delivery->id, $delivery->queue);
                $priority = $delivery->properties['priority'];

                return Version::isSymfonyAtLeast('8.1') ? [$received, new BeanstalkdPriorityStamp($priority)] : [$received];
            default:
                return [];
        }
    }

    /** It is never flagged as a redelivery, for which Symfony would fail the message without running it. */
    private static function amqpEnvelope(Delivery $delivery, Encoded $message): \AMQPEnvelope
    {
        $values = ['body' => $message->body, 'headers' => $message->headers, 'isRedelivery' => false] + $delivery->properties;
        $envelope = new \AMQPEnvelope();
        // The extension has no setters, and its first version spells the names with underscores.
        foreach ([\AMQPEnvelope::class, \AMQPBasicProperties::class] as $class) {
            foreach ((new \ReflectionClass($class))->getProperties() as $property) {
                $name = lcfirst(str_replace('_', '', ucwords($property->name, '_')));
                if (isset($values[$name])) {
                    \PHP_VERSION_ID < 80100 && $property->setAccessible(true);
                    $property->setValue($envelope, $values[$name]);
                }
            }
        }

        return $envelope;
    }
}
