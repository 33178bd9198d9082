<?php

declare(strict_types=1);

namespace Msgctl\Protocol;

/**
 * What the application wants stored in the place of a message that has not succeeded.
 */
final class Resend
{
    /** The count of retries, if the serializer has dropped it. */
    public int $droppedRetries = 0;
    /** No listener has sent the message anywhere, so Symfony would have dropped it. */
    public bool $unsent = false;

    /**
     * @param string $transport whose serializer has encoded it
     * @param string $headers   a JSON object
     */
    public function __construct(public string $transport, public string $body, public string $headers)
    {
    }
}
