history: {fields: [n]}
transports: {app: {inbox: true}}
fork: true
pools:
  main: {transports: [app], heartbeat_timeout: 2s, sleep: 0.2, limit: 5000}
