# ../kubernetes, with an NVIDIA GPU for each replica and for the worker.
# The cluster needs NVIDIA's device plugin. See docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../kubernetes
patches:
  - path: replicas.yaml
  - path: worker.yaml
images:
  - name: everseg-cuda
    newName: registry.example.com/everseg-cuda
    newTag: 0.1.0
