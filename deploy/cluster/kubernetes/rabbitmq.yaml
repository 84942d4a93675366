apiVersion: apps/v1
kind: StatefulSet
metadata: {name: rabbitmq}
spec:
  replicas: 3   # as listed in peers.conf
  serviceName: rabbitmq
  podManagementPolicy: Parallel   # a restarted node waits for its peers
  minReadySeconds: 30
  selector:
    matchLabels: {app.kubernetes.io/name: rabbitmq}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rabbitmq}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Streams are not synced to disk, so their safety lies in being on different machines.
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: rabbitmq}
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: rabbitmq
          image: rabbitmq:4.2.5
          # Erlang refuses a cookie that the group can read, as it can in a mounted secret.
          command:
            - sh
            - -c
            - |
              cookie=/var/lib/rabbitmq/.erlang.cookie
              printf %s "$COOKIE" > $cookie && chmod 600 $cookie && exec rabbitmq-server
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: ADVERTISED_HOST, value: $(POD).rabbitmq}
            - {name: RABBITMQ_NODENAME, value: rabbit@$(POD).rabbitmq}
            - {name: RABBITMQ_USE_LONGNAME, value: "true"}
            - {name: RABBITMQ_CONFIG_FILES, value: /etc/rabbitmq/peers.conf}
            - {name: COOKIE, valueFrom: {secretKeyRef: {name: rabbitmq, key: cookie}}}
            - name: RABBITMQ_DEFAULT_USER
              valueFrom: {secretKeyRef: {name: streamhmm-cluster, key: STREAMHMM_CLUSTER__USERNAME}}
            - name: RABBITMQ_DEFAULT_PASS
              valueFrom: {secretKeyRef: {name: streamhmm-cluster, key: STREAMHMM_CLUSTER__PASSWORD}}
          ports: [{name: stream, containerPort: 5552}]
          readinessProbe: {tcpSocket: {port: stream}}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/rabbitmq}
            - {name: config, mountPath: /etc/rabbitmq, readOnly: true}
      volumes:
        - {name: config, configMap: {name: rabbitmq}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 60Gi}}   # partitions × the two retentions, and spare
---
apiVersion: v1
kind: Service
metadata: {name: rabbitmq}
spec:
  clusterIP: None
  publishNotReadyAddresses: true   # the nodes must find each other in order to become ready
  selector: {app.kubernetes.io/name: rabbitmq}
  ports: [{name: stream, port: 5552, targetPort: stream}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: rabbitmq}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: rabbitmq}
---
# The ports for clustering and replication are for the nodes alone.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: rabbitmq}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: rabbitmq}
  ingress:
    - from: [{podSelector: {matchLabels: {app.kubernetes.io/name: rabbitmq}}}]
    - from: [{podSelector: {matchLabels: {app.kubernetes.io/part-of: streamhmm-cluster}}}]
      ports: [{port: stream}]
