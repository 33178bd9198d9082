<?php

declare(strict_types=1);

namespace Msgctl\Outbox;

use Msgctl\Protocol\Encoded;
use Symfony\Component\Messenger\Stamp\NonSendableStampInterface;

/**
 * Holds the row of an outbox, on its way to or from the transport's serializer. It is never stored.
 */
final class RowStamp implements NonSendableStampInterface
{
    public function __construct(public Encoded $row)
    {
    }
}
