# Lists the ingest and the workers for Prometheus, whether or not they are ready.
apiVersion: v1
kind: Service
metadata: {name: streamhmm-cluster}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/part-of: streamhmm-cluster}
  ports: [{name: http, port: 9877, targetPort: http}]
