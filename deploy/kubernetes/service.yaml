apiVersion: v1
kind: Service
metadata: {name: streamhmm}
spec:
  clusterIP: None
  # A daemon that has lost its broker is not ready, and that is when its metrics matter most.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: streamhmm}
  ports: [{name: http, port: 9877, targetPort: http}]
