# Laid over the example shop.
framework:
    serializer: { enabled: true }
    property_access: { enabled: true }
    messenger:
        serializer: { default_serializer: messenger.transport.symfony_serializer }
        transports:
            app: { dsn: 'doctrine://default?queue_name=app', retry_strategy: { delay: 0 } }
