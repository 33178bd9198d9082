# The image is your application's, with msgctl added. The secret "app" holds its environment.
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
          command: [msgctl, run, --env=prod, --stop-timeout=50, '--listen=:9464', --log-format=json]
          envFrom: [{secretRef: {name: app}}]
          ports: [{name: metrics, containerPort: 9464}]
          livenessProbe: {httpGet: {path: /healthz, port: metrics}}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}}
---
# The backlog, for Prometheus and KEDA.
apiVersion: apps/v1
kind: Deployment
metadata: {name: msgctl-stats}
spec:
  selector: {matchLabels: {app: msgctl-stats}}
  template:
    metadata: {labels: {app: msgctl-stats}}
    spec:
      containers:
        - name: msgctl
          image: app
          workingDir: /srv/app
          command: [msgctl, stats, --env=prod, '--listen=:9465']
          envFrom: [{secretRef: {name: app}}]
          ports: [{name: metrics, containerPort: 9465}]
          livenessProbe: {httpGet: {path: /healthz, port: metrics}}
---
apiVersion: v1
kind: Service
metadata: {name: msgctl-stats}
spec:
  selector: {app: msgctl-stats}
  ports: [{name: metrics, port: 9465}]
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: msgctl}
spec:
  scaleTargetRef: {name: msgctl}
  minReplicaCount: 1
  maxReplicaCount: 10
  triggers:
    - type: metrics-api
      metadata:
        url: http://msgctl-stats.default:9465/stats # "default" is the namespace
        valueLocation: load
        targetValue: '1000'
