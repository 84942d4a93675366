# kubectl apply -k deploy/cluster
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - kubernetes/rabbitmq.yaml
  - kubernetes/ingest.yaml
  - kubernetes/workers.yaml
  - kubernetes/service.yaml
patches:
  - {path: kubernetes/pod.yaml, target: {kind: Deployment}}
configMapGenerator:
  - name: streamhmm-cluster
    files: [streamhmm.yaml]
  - name: rabbitmq
    files: [rabbitmq.conf, advanced.config, enabled_plugins, kubernetes/peers.conf]
images:
  - {name: streamhmm, newName: streamhmm, newTag: 0.1.0}   # where you pushed the image
