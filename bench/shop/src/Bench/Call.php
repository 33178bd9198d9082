<?php

declare(strict_types=1);

namespace App\Bench;

use App\Message\OrderPlaced;

/** Sends its process id to a slow service, and waits for the answer. */
final class Call
{
    /** @var resource */
    private $service;

    /** @param iterable<object> $others services that it only loads */
    public function __construct(private iterable $others = [])
    {
        $this->others = [...$others];
        $this->service = stream_socket_client('tcp://'.getenv('SERVICE'));
    }

    public function __invoke(OrderPlaced $order): void
    {
        fwrite($this->service, getmypid()."\n");
        fgets($this->service) ?: throw new \RuntimeException('The service has gone.');
    }
}
