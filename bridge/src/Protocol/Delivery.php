<?php

declare(strict_types=1);

namespace Msgctl\Protocol;

/**
 * What a broker has said about a message, beside its content.
 */
final class Delivery
{
    /**
     * @param 'amqp'|'redis'|'sqs'|'beanstalkd' $kind
     * @param string                            $id         as Symfony's receiver has it. A message of AMQP may have none.
     * @param string                            $queue      or the tube
     * @param array<string, mixed>              $properties by the names that \AMQPEnvelope has for them
     */
    public function __construct(public string $kind, public string $id = '', public string $queue = '', public array $properties = [])
    {
    }
}
