services:
    _defaults:
        autowire: true
        autoconfigure: true

    App\Handler\:
        resource: ../src/Handler/
    App\OrderCommand: ~
    App\Priority\PrioritySenders:
        decorates: messenger.senders_locator
        arguments: ['@.inner', '@messenger.receiver_locator']

    # DoctrineBundle would provide these three. Debian does not package it.
    doctrine:
        class: App\Database
        arguments: ['%env(resolve:DATABASE_URL)%']
    Doctrine\DBAL\Connection:
        factory: ['@doctrine', getConnection]
    Symfony\Component\Messenger\Bridge\Doctrine\Transport\DoctrineTransportFactory:
        arguments: ['@doctrine']
        tags: [messenger.transport_factory]
