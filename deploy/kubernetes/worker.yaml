apiVersion: apps/v1
kind: Deployment
metadata:
  name: everseg-worker
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: everseg
      app.kubernetes.io/component: worker
  template:
    metadata:
      labels:
        app.kubernetes.io/name: everseg
        app.kubernetes.io/component: worker
    spec:
      # With links, the Service named everseg would set EVERSEG_PORT to a tcp:// URL.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: worker
          image: everseg-cpu:0.1.0
          args: [worker]
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: everseg-redis, key: password}
            - name: EVERSEG_REDIS
              value: redis://:$(REDIS_PASSWORD)@everseg-redis:6379/0
          envFrom:
            - configMapRef:
                name: everseg
            - secretRef:
                name: everseg-s3
                optional: true # not needed where the pod has a cloud identity
          resources:
            requests:
              cpu: "2"
              memory: 2Gi
            limits:
              cpu: "2"
              memory: 8Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: data
              mountPath: /data
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: data
          emptyDir: {}
        - name: tmp
          emptyDir: {}
