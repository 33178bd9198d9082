<?php

declare(strict_types=1);

namespace Msgctl;

/**
 * What listeners hear when msgctl has ended a handler that ran past its time-out.
 */
final class HandlerTimeout extends \RuntimeException
{
}
