failure_transport: failed
transports:
  outbox: {dsn: 'doctrine://default?queue_name=outbox', relay_to: high}
  high:
    dsn: 'doctrine://default?queue_name=high'
    retry_strategy: {max_retries: 1, delay: 0}
  medium: 'doctrine://default?queue_name=medium'
  low: 'doctrine://default?queue_name=low'
  events:
    dsn: 'doctrine://default?queue_name=events'
    key: order
    ordered: true
    retry_strategy: {max_retries: 0}
  failed: 'doctrine://default?queue_name=failed'
