# The first six read stats --format prometheus, and the last two consume --listen.
groups:
  - name: msgctl
    rules:
      - alert: MessagesAreLate
        expr: msgctl_transport_oldest_age_seconds{role!="failure"} > 600
        annotations: {summary: '{{ $labels.transport }} has a message that has waited {{ $value | humanizeDuration }}'}
      - alert: ClaimsHaveExpired
        expr: msgctl_transport_messages{role!="failure",state="expired"} > 0
        for: 10m
        annotations: {summary: 'no worker takes back the {{ $value }} that a dead one left in {{ $labels.transport }}'}
      - alert: TransportIsPastItsAlarm
        expr: msgctl_transport_alarm == 1
        annotations: {summary: '{{ $labels.transport }} is past its alarm'}
      - alert: MessagesHaveFailed
        expr: sum by (transport) (msgctl_transport_messages{role="failure"}) > 0
        annotations: {summary: '{{ $labels.transport }} holds {{ $value }}: see msgctl failed:show --stats'}
      - alert: TransportCannotBeMeasured
        expr: msgctl_transport_up == 0
        for: 3m
        annotations: {summary: 'msgctl stats cannot reach {{ $labels.transport }}'}
      - alert: StatsHaveStopped
        expr: time() - msgctl_stats_timestamp_seconds > 300 or absent(msgctl_stats_timestamp_seconds)
        for: 3m
        annotations: {summary: msgctl stats has written nothing lately}
      - alert: WorkerIsWaiting
        expr: msgctl_ready == 0
        for: 3m
        annotations: {summary: '{{ $labels.instance }} cannot reach a transport: see its /readyz'}
      - alert: HandlersAreFailing
        expr: sum by (transport) (rate(msgctl_outcomes_total{outcome=~"retried|failed"}[5m])) / sum by (transport) (rate(msgctl_outcomes_total[5m])) > 0.2
        for: 5m
        annotations: {summary: 'over a fifth of the attempts on {{ $labels.transport }} fail'}
