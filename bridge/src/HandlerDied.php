<?php

declare(strict_types=1);

namespace Msgctl;

/**
 * What listeners hear when a process has ended in the middle of a message.
 */
final class HandlerDied extends \RuntimeException
{
}
