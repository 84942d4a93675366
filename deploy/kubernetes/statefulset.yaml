apiVersion: apps/v1
kind: StatefulSet
metadata: {name: streamhmm}
spec:
  replicas: 1   # a second would compute and publish everything twice
  serviceName: streamhmm
  selector:
    matchLabels: {app.kubernetes.io/name: streamhmm}
  template:
    metadata:
      labels: {app.kubernetes.io/name: streamhmm}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: streamhmm
          image: streamhmm
          env: [{name: STREAMHMM_BROKER__URL, value: "mqtt://mosquitto:1883"}]
          envFrom: [{secretRef: {name: streamhmm, optional: true}}]
          ports: [{name: http, containerPort: 9877}]
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 384Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/streamhmm}
            - {name: config, mountPath: /etc/streamhmm, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: streamhmm}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 4Gi}}
