# Trains on a file that you copy into its pod. The service cannot start until this has run once.
# docs/deployment.md has the steps.
apiVersion: batch/v1
kind: Job
metadata:
  name: adclick-train
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 3600
  template:
    spec:
      restartPolicy: Never
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # A new volume is root's, and most drivers do not apply fsGroup to a ReadWriteMany claim.
        - name: own-the-volume
          image: adclick:0.3.0
          # Some storage refuses chown and is writable anyway. If it is not, training says so.
          command: [sh, -c, "chown 10001 /models || true"]
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [CHOWN]}
          volumeMounts:
            - {name: models, mountPath: /models}
      containers:
        - name: train
          image: adclick:0.3.0
          workingDir: /tmp
          # Waiting for a second file keeps it from training on half a copy.
          command: [sh, -c, 'until [ -e copied ]; do sleep 1; done; exec adclick "$@"', sh]
          args: [train, visitors.csv]
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: models, mountPath: /models}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: models, persistentVolumeClaim: {claimName: adclick-models}}
