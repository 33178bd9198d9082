# The image is your application's, with msgctl added. The secret "app" holds its environment, and
# KEDA_DATABASE_URL: the database's URL without Doctrine's serverVersion and charset.
apiVersion: apps/v1
kind: Deployment
metadata: {name: msgctl}
spec:
  selector: {matchLabels: {app: msgctl}}
  template:
    metadata: {labels: {app: msgctl}}
    spec:
      terminationGracePeriodSeconds: 60
      containers:
        - name: msgctl
          image: app
          workingDir: /srv/app
          command: [msgctl, consume, high, medium, low, --env=prod, --concurrency=1..8, --stop-timeout=50, '--listen=:9464', --log-format=json]
          envFrom: [{secretRef: {name: app}}]
          ports: [{name: metrics, containerPort: 9464}]
          livenessProbe: {httpGet: {path: /healthz, port: metrics}}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: msgctl}
spec:
  scaleTargetRef: {name: msgctl}
  minReplicaCount: 1
  maxReplicaCount: 10
  triggers:
    - type: postgresql
      metadata:
        connectionFromEnv: KEDA_DATABASE_URL
        targetQueryValue: '1000'
        # The load of msgctl stats, for the weights 100, 10 and 1.
        query: >-
          SELECT coalesce(sum(weight), 0) FROM messenger_messages
          JOIN (VALUES ('high', 100), ('medium', 10), ('low', 1)) weights (queue_name, weight) USING (queue_name)
          WHERE delivered_at IS NULL AND available_at <= now() AT TIME ZONE 'UTC'
