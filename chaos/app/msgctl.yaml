connections: {far: '%env(FAR_URL)%'}
failure_transport: failed
history: {fields: [n]}
transports:
  outbox: doctrine://default?queue_name=outbox
  near: {dsn: 'doctrine://default?queue_name=near', outbox: outbox, retry_strategy: {delay: 0}}
  far: {dsn: 'doctrine://far?queue_name=far', outbox: outbox, retry_strategy: {delay: 0}}
  amqp:
    dsn: '%env(AMQP_DSN)%'
    outbox: outbox
    retry_strategy: {delay: 100}
    options: {queues: {orders: {arguments: {x-queue-type: quorum}}}}
  app: {dsn: 'doctrine://default?queue_name=app', outbox: outbox}
  redis: {dsn: '%env(REDIS_DSN)%', outbox: outbox, retry_strategy: {delay: 0}}
  points:
    dsn: doctrine://far?queue_name=points
    outbox: outbox
    inbox: true
    handler: {sql: "INSERT INTO points VALUES ((@payload->>'points')::int)"}
  events: {dsn: 'doctrine://default?queue_name=events', ordered: true, retry_strategy: &patient {max_retries: 100, delay: 100, multiplier: 1}}
  amqp_steps:
    dsn: '%env(AMQP_STEPS_DSN)%'
    options: {queues: {steps: {arguments: {x-queue-type: classic}}}}
    outbox: events
    ordered: true
    relay_to: steps
    retry_strategy: *patient
  redis_steps: {dsn: '%env(REDIS_STEPS_DSN)%', outbox: events, ordered: true, relay_to: steps, retry_strategy: *patient}
  steps:
    dsn: doctrine://default?queue_name=steps
    key: account
    ordered: true
    inbox: true
    retry_strategy: *patient
    handler: {sql: "SELECT take_step((@payload->>'account')::int, (@payload->>'step')::int, @attempt)"}
  failed: doctrine://default?queue_name=failed
