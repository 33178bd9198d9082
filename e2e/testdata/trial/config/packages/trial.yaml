# Laid over the example shop, to try the bridge on all that an application can do.
framework:
    serializer: { enabled: true }
    property_access: { enabled: true }
    messenger:
        default_bus: messenger.bus.default
        buses:
            messenger.bus.default: ~
            transactional.bus: { middleware: [App\Trial\Transaction] }
        transports:
            high: &quick
                options: { use_notify: false }
                retry_strategy: { max_retries: 2, delay: 0 }
            medium: *quick
            low:
                options: { use_notify: false }
                retry_strategy: { service: App\Trial\OneRetry }
            failed: *quick
            json:
                <<: *quick
                dsn: doctrine://default?queue_name=json
                serializer: messenger.transport.symfony_serializer
            custom:
                <<: *quick
                dsn: doctrine://default?queue_name=custom
                serializer: App\Trial\CustomSerializer
