<?php

declare(strict_types=1);

namespace App\Message;

final class SendEmail
{
    public function __construct(public readonly string $to, public readonly string $subject)
    {
    }
}
