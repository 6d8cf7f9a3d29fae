# One router on three instances, for Kubernetes 1.28 or later. It needs the Secret `martlet`, which
# docs/guides/containers.md shows how to make.
apiVersion: v1
kind: Service
metadata:
  name: martlet-instances
  labels: &labels {app.kubernetes.io/name: martlet}
spec:
  clusterIP: None
  # None is ready until they have found each other.
  publishNotReadyAddresses: true
  selector: *labels
  ports:
    - {name: instances, port: 4200}
---
apiVersion: v1
kind: Service
metadata:
  name: martlet
  labels: &labels {app.kubernetes.io/name: martlet}
spec:
  # Any instance serves: a follower passes each connection to the leader.
  selector: *labels
  ports:
    - {name: grpc, port: 4300}
    - {name: mqtts, port: 8883}
    - {name: amqps, port: 5671}
    - {name: routing, port: 4100}
    - {name: admin, port: 9089}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: martlet
  labels: &labels {app.kubernetes.io/name: martlet}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: *labels
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: martlet
  labels: &labels {app.kubernetes.io/name: martlet}
spec:
  serviceName: martlet-instances
  replicas: 3
  # The first start needs all three at once. Updates still go one at a time.
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      # The service's variables would start with MARTLET_, as the router's own do.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 70
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      # One instance to a node, so that losing a node never costs the majority. While a node is
      # drained and no other is free, its instance waits.
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: *labels
      containers:
        - name: martlet
          image: martlet:latest
          imagePullPolicy: IfNotPresent
          env:
            - name: MARTLET_INSTANCE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
            - {name: MARTLET_LOG_FORMAT, value: json}
          ports:
            - {name: routing, containerPort: 4100}
            - {name: instances, containerPort: 4200}
            - {name: grpc, containerPort: 4300}
            - {name: amqps, containerPort: 5671}
            - {name: mqtts, containerPort: 8883}
            - {name: admin, containerPort: 9089}
          startupProbe:
            httpGet: {path: /healthz, port: admin, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: admin, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: admin, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/martlet, readOnly: true}
            - {name: data, mountPath: /var/lib/martlet}
      volumes:
        - name: settings
          secret: {secretName: martlet, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
