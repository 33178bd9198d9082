<?php

declare(strict_types=1);

use App\Full\ProductViewed;
use Symfony\Component\DependencyInjection\Loader\Configurator\ContainerConfigurator;
use Symfony\Component\Mailer\Messenger\SendEmailMessage;

return static function (ContainerConfigurator $container): void {
    $container->extension('framework', [
        'mailer' => ['dsn' => 'null://null'],
        'rate_limiter' => ['mail' => ['policy' => 'fixed_window', 'limit' => 2, 'interval' => '1 second']],
        'messenger' => [
            'stop_worker_on_signals' => [\SIGTERM, \SIGINT, \SIGUSR1],
            'transports' => [
                'mail' => ['dsn' => '%env(MESSENGER_TRANSPORT_DSN)%&queue_name=mail', 'rate_limiter' => 'mail'],
                'views' => ['dsn' => '%env(MESSENGER_TRANSPORT_DSN)%&queue_name=views', 'retry_strategy' => ['max_retries' => 5]],
            ],
            'routing' => [SendEmailMessage::class => 'mail', ProductViewed::class => 'views'],
        ],
    ]);
};
