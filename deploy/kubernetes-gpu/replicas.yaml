apiVersion: apps/v1
kind: Deployment
metadata:
  name: everseg
spec:
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1} # an extra pod could wait for a GPU for ever
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: replica
          image: everseg-cuda:0.1.0
          resources: # 6 cores make up to 4 workers
            requests:
              cpu: "6"
              memory: 12Gi
            limits:
              cpu: "6"
              memory: 20Gi
              nvidia.com/gpu: "1"
