services:
    _defaults: { autowire: true, autoconfigure: true }
    App\Trial\:
        resource: ../src/Trial/
        exclude: ['../src/Trial/{Job,Order,Batched,Registry,Note,Effect}.php']
    App\Trial\TrialCommand:
        arguments: ['@messenger.routable_message_bus', '@messenger.receiver_locator']
    App\Trial\Transaction:
        class: Symfony\Bridge\Doctrine\Messenger\DoctrineTransactionMiddleware
        arguments: ['@doctrine']
    doctrine:
        class: App\Trial\Registry
        arguments: ['%env(resolve:DATABASE_URL)%']
    Doctrine\Persistence\ManagerRegistry: '@doctrine'
