apiVersion: apps/v1
kind: Deployment
metadata:
  name: everseg
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: everseg
      app.kubernetes.io/component: replica
  template:
    metadata:
      labels:
        app.kubernetes.io/name: everseg
        app.kubernetes.io/component: replica
      annotations: # These send no API key. With keys, use ../monitoring/scrape.kubernetes.yml.
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      # With links, the Service named everseg would set EVERSEG_PORT to a tcp:// URL.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: replica
          image: everseg-serve:0.1.0
          args: [serve]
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
            - secretRef:
                name: everseg-tokens
          ports:
            - name: http
              containerPort: 8000
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          lifecycle:
            preStop: # keep accepting until the Service has stopped sending
              exec:
                command: [sleep, "5"]
          resources:
            requests:
              cpu: "2"
              memory: 1Gi
            limits:
              cpu: "2"
              memory: 3Gi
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
---
apiVersion: v1
kind: Service
metadata:
  name: everseg
spec:
  selector:
    app.kubernetes.io/name: everseg
    app.kubernetes.io/component: replica
  ports:
    - name: http
      port: 8000
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: everseg
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: everseg
      app.kubernetes.io/component: replica
