# The settings of the dumps beside this file. Add to them, and change nothing.
symfony_version: '6.4'
timezone: UTC
failure_transport: failed
serializer: {signing_secret: [made-up]}
handler: {worker: php worker.php}
routing: {'app.*': orders, '*': orders}
transports:
  events: doctrine://default?queue_name=events
  orders:
    dsn: doctrine://default?queue_name=orders
    outbox: events
    inbox: {retention: 24000d, key: {app.import: order.id}}
    retry_strategy: {max_retries: 1, delay: 100000000, multiplier: 1, max_delay: 0, jitter: 0}
    max_wait: 1m
    weight: 10
    priority: 5
    alarm: {max_age: 5m, max_count: 1}
  low: {dsn: 'doctrine://default', options: {queue_name: low, redeliver_timeout: 60}}
  legacy: {dsn: 'doctrine://default?queue_name=legacy', relay_to: low}
  failed: doctrine://default?queue_name=failed
