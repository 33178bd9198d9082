framework:
    messenger:
        failure_transport: failed
        transports:
            high: '%env(MESSENGER_TRANSPORT_DSN)%&queue_name=high'
            medium: '%env(MESSENGER_TRANSPORT_DSN)%&queue_name=medium'
            low: '%env(MESSENGER_TRANSPORT_DSN)%&queue_name=low'
            failed: '%env(MESSENGER_TRANSPORT_DSN)%&queue_name=failed'
        routing:
            App\Message\OrderPlaced: high
            App\Message\SendEmail: medium
