# Creates the registry if there is none. Until it has, the other pods exit and are restarted.
apiVersion: batch/v1
kind: Job
metadata:
  name: everseg-init
spec:
  ttlSecondsAfterFinished: 600
  template:
    metadata:
      labels:
        app.kubernetes.io/name: everseg
        app.kubernetes.io/component: init
    spec:
      # With links, the Service named everseg would set EVERSEG_PORT to a tcp:// URL.
      enableServiceLinks: false
      automountServiceAccountToken: false
      restartPolicy: OnFailure
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: init
          image: everseg-cpu:0.1.0
          args: [init, --starter, --exist-ok]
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
              memory: 4Gi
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
