# It carries only notifications, so it keeps nothing.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: everseg-redis
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: everseg
      app.kubernetes.io/component: redis
  template:
    metadata:
      labels:
        app.kubernetes.io/name: everseg
        app.kubernetes.io/component: redis
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: redis
          image: redis:7.4.11-alpine
          args: [redis-server, --save, "", --appendonly, "no", --requirepass, $(REDIS_PASSWORD)]
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: everseg-redis, key: password}
          readinessProbe:
            tcpSocket: {port: 6379}
          resources:
            requests:
              cpu: 20m
              memory: 32Mi
            limits:
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
---
apiVersion: v1
kind: Service
metadata:
  name: everseg-redis
spec:
  selector:
    app.kubernetes.io/name: everseg
    app.kubernetes.io/component: redis
  ports:
    - name: redis
      port: 6379
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: everseg-redis
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: everseg
      app.kubernetes.io/component: redis
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: everseg
      ports:
        - port: 6379
