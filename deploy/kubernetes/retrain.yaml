# Apply this only where the service records. A run that refuses to retrain shows as failed.
# The keys in the secret must be allowed to write to the bucket.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: adclick-retrain
spec:
  schedule: "17 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 3600
      template:
        spec:
          restartPolicy: Never
          enableServiceLinks: false
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: retrain
              image: adclick:0.4.0
              args: [retrain]
              envFrom: [{secretRef: {name: adclick}}]
              resources:
                requests: {cpu: "1", memory: 1Gi}
                limits: {memory: 4Gi}
              securityContext:
                readOnlyRootFilesystem: true
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: tmp, mountPath: /tmp}
          volumes:
            - {name: tmp, emptyDir: {}}
