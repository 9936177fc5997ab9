# Bring an S3 bucket, push the two images, and create the secrets: see docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - config.yaml
  - init.yaml
  - redis.yaml
  - replicas.yaml
  - worker.yaml
images:
  - name: everseg-serve
    newName: registry.example.com/everseg-serve
    newTag: 0.1.0
  - name: everseg-cpu
    newName: registry.example.com/everseg-cpu
    newTag: 0.1.0
