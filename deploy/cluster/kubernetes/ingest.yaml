# For several ingests, copy this for each of `cluster.ingests`, and add `--name` to its arguments.
apiVersion: apps/v1
kind: Deployment
metadata: {name: streamhmm-ingest}
spec:
  replicas: 1   # two would take the broker's session from each other
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: streamhmm-ingest}
  template:
    metadata:
      labels: {app.kubernetes.io/name: streamhmm-ingest}
    spec:
      # By default, a pod on a lost machine is replaced only after five minutes.
      tolerations:
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 5}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 5}
      containers:
        - name: streamhmm
          args: [cluster, ingest, /etc/streamhmm/streamhmm.yaml]
          resources:
            requests: {cpu: 500m, memory: 384Mi}
            limits: {memory: 1Gi}
