apiVersion: apps/v1
kind: Deployment
metadata: {name: streamhmm-worker}
spec:
  replicas: 3   # more than `cluster.partitions` only stand by
  selector:
    matchLabels: {app.kubernetes.io/name: streamhmm-worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: streamhmm-worker}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: streamhmm-worker}
      containers:
        - name: streamhmm
          args: [cluster, work, /etc/streamhmm/streamhmm.yaml]
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 4Gi}
