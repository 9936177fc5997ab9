apiVersion: v1
kind: ConfigMap
metadata:
  name: everseg
data:
  EVERSEG_REGISTRY: s3://your-bucket/everseg
  EVERSEG_POLL: "2"
  AWS_DEFAULT_REGION: us-east-1
