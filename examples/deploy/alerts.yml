# Have Prometheus scrape the addresses of "msgctl stats --listen" and "msgctl run --listen". The last two rules read the second.
groups:
  - name: msgctl
    rules:
      - alert: MessagesAreLate
        expr: msgctl_transport_late_messages > 0
        for: 1m
        annotations: {summary: '{{ $labels.transport }} has {{ $value }} messages that are past its max_wait'}
      - alert: BreakerIsOpen
        expr: msgctl_transport_open_breakers > 0
        for: 10m
        annotations: {summary: 'all the messages of {{ $labels.transport }} fail, so they wait'}
      - alert: WorkerDoesNotStayUp
        expr: msgctl_failing_workers > 0
        for: 2m
        annotations: {summary: see msgctl workers}
      - alert: MessagesAreOld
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
        expr: absent(msgctl_stats_timestamp_seconds)
        for: 3m
        annotations: {summary: msgctl stats --listen does not answer}
      - alert: WorkerIsWaiting
        expr: msgctl_ready == 0
        for: 3m
        annotations: {summary: '{{ $labels.instance }} cannot reach a transport: see its /readyz'}
      - alert: HandlersAreFailing
        expr: sum by (transport) (rate(msgctl_outcomes_total{outcome=~"retried|failed"}[5m])) / sum by (transport) (rate(msgctl_outcomes_total[5m])) > 0.2
        for: 5m
        annotations: {summary: 'over a fifth of the attempts on {{ $labels.transport }} fail'}
