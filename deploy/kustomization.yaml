# kubectl apply -k deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [kubernetes/statefulset.yaml, kubernetes/service.yaml]
configMapGenerator:
  - name: streamhmm
    files: [streamhmm.yaml, machine.yaml]
images:
  - {name: streamhmm, newName: streamhmm, newTag: 0.1.0}   # where you pushed the image
