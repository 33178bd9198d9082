failure_transport: failed
transports:
  steps:
    dsn: doctrine://default?queue_name=steps
    key: account
    ordered: true
    inbox: true
    handler: {sql: "INSERT INTO effects (queue, account, step) VALUES ('steps', (@payload->>'account')::int, (@payload->>'step')::int)"}
  jobs: {dsn: 'doctrine://default?queue_name=jobs', key: account, ordered: true, handler: {worker: php handler.php}}
  calls: {dsn: 'doctrine://default?queue_name=calls', key: account, ordered: true, limits: {concurrency: 3}, handler: {worker: php handler.php}}
  failed: doctrine://default?queue_name=failed
