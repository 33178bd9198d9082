<?php

declare(strict_types=1);

namespace Msgctl\Worker;

/**
 * From Symfony 8.1 a listener has an idle worker wait on PostgreSQL. This passes its events on, unless the messages come from msgctl.
 */
final class IdleWait
{
    public function __construct(private Launch $launch, private object $listener, private string $method)
    {
    }

    public function passOn(object $event): void
    {
        if (!$this->launch->isPiped()) {
            $this->listener->{$this->method}($event);
        }
    }
}
