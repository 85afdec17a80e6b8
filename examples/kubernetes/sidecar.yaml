# Transom beside Prometheus in one pod. Clients use the service's port 9190 in place of 9090.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: prometheus
spec:
  serviceName: prometheus
  selector:
    matchLabels:
      app.kubernetes.io/name: prometheus
  template:
    metadata:
      labels:
        app.kubernetes.io/name: prometheus
    spec:
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        # Otherwise each start would open Transom's key to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: prometheus
          image: prom/prometheus:v3.5.0
          volumeMounts:
            - name: prometheus
              mountPath: /prometheus
        - name: transom
          # Build examples/docker/Dockerfile, and name the image as your registry has it.
          image: transom:0.1.0
          args: [serve]
          env:
            - {name: TRANSOM_PROMETHEUS_UPSTREAM, value: "http://127.0.0.1:9090"}
            - {name: TRANSOM_PROMETHEUS_LISTEN, value: "0.0.0.0:9190"}
            - {name: TRANSOM_ADMIN_LISTEN, value: "0.0.0.0:9199"}
            - {name: TRANSOM_LOG_FORMAT, value: json}
            - {name: TRANSOM_MEMORY, value: 2GiB}
            - {name: TRANSOM_STORAGE_MAX_SIZE, value: 8GiB}
          ports:
            - {name: transom, containerPort: 9190}
            - {name: transom-admin, containerPort: 9199}
          readinessProbe:
            httpGet: {path: /-/ready, port: transom-admin}
          livenessProbe:
            httpGet: {path: /-/healthy, port: transom-admin}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 2304Mi}
            limits: {memory: 2304Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: transom
              mountPath: /var/lib/transom
  volumeClaimTemplates:
    - metadata:
        name: prometheus
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}
    - metadata:
        name: transom
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: prometheus
spec:
  selector:
    app.kubernetes.io/name: prometheus
  ports:
    - {name: transom, port: 9190, targetPort: transom}
    - {name: transom-admin, port: 9199, targetPort: transom-admin}
    - {name: direct, port: 9090}
