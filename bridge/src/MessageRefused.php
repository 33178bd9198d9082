<?php

declare(strict_types=1);

namespace Msgctl;

use Symfony\Component\Messenger\Exception\UnrecoverableMessageHandlingException;

/**
 * What listeners hear when msgctl does not let a message run, as when it lacks the key of an ordered transport.
 */
final class MessageRefused extends UnrecoverableMessageHandlingException
{
}
