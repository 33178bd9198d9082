<?php

declare(strict_types=1);

namespace App\Handler;

use App\Message\OrderPlaced;
use App\Message\SendEmail;
use App\Priority\PriorityStamp;
use Symfony\Component\Messenger\Attribute\AsMessageHandler;
use Symfony\Component\Messenger\MessageBusInterface;

#[AsMessageHandler]
final class WriteToCustomer
{
    public function __construct(private MessageBusInterface $bus)
    {
    }

    public function __invoke(OrderPlaced $order): void
    {
        $this->bus->dispatch(new SendEmail($order->customer, 'How did we do?'), [new PriorityStamp('low')]);
        $this->bus->dispatch(new SendEmail($order->customer, 'You have earned points'));
        $this->bus->dispatch(new SendEmail($order->customer, "Your order $order->orderId"), [new PriorityStamp('high')]);
    }
}
