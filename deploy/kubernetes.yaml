# An agent with Stepkeep as a native sidecar, for Kubernetes 1.29 or later.
# Replace both images. See docs/operate/deploy.md.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: agent
spec:
  # Each replica has a journal of its own, and knows nothing of the others' workflows.
  replicas: 1
  serviceName: agent
  selector:
    matchLabels:
      app.kubernetes.io/name: agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: agent
    spec:
      # The agent's time to finish its steps. The sidecar is stopped after it.
      terminationGracePeriodSeconds: 60
      # The sidecar then sees an agent die, and frees its leases at once.
      shareProcessNamespace: true
      securityContext:
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        - name: stepkeep
          image: stepkeep:local
          restartPolicy: Always
          # Only this pod can reach the port, and the agent runs as another user.
          args: [serve, --json, --allow-other-users]
          env:
            - name: STEPKEEP_DATA
              value: /var/lib/stepkeep/journal
            - name: STEPKEEP_LISTEN
              value: 127.0.0.1:7420
            - name: STEPKEEP_ADDR
              value: 127.0.0.1:7420
          # A grpc or tcpSocket probe dials the pod's address, where nothing listens.
          startupProbe:
            exec:
              command: [stepkeep, health, --timeout, 4s]
            timeoutSeconds: 5
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            exec:
              command: [stepkeep, health, --timeout, 4s]
            timeoutSeconds: 5
          livenessProbe:
            exec:
              command: [stepkeep, health, --timeout, 4s]
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests:
              cpu: 100m
              memory: 128Mi
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: journal
              mountPath: /var/lib/stepkeep
      containers:
        - name: agent
          image: agent:local
          env:
            - name: STEPKEEP_ADDR
              value: 127.0.0.1:7420
  volumeClaimTemplates:
    - metadata:
        name: journal
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 10Gi
