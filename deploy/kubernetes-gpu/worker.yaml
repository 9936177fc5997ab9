apiVersion: apps/v1
kind: Deployment
metadata:
  name: everseg-worker
spec:
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1} # an extra pod could wait for a GPU for ever
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: worker
          image: everseg-cuda:0.1.0
          resources:
            requests:
              memory: 6Gi
            limits:
              memory: 12Gi
              nvidia.com/gpu: "1"
