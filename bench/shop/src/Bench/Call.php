<?php

declare(strict_types=1);

namespace App\Bench;

use App\Message\OrderPlaced;

/** Sends its process id to a slow service, and waits for the answer. */
final class Call
{
    /** @var resource */
    private $service;

    public function __construct()
    {
        $this->service = stream_socket_client('tcp://'.getenv('SERVICE'));
    }

    public function __invoke(OrderPlaced $order): void
    {
        fwrite($this->service, getmypid()."\n");
        fgets($this->service) ?: throw new \RuntimeException('The service has gone.');
    }
}
