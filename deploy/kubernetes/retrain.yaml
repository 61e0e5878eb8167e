# Apply this only where the service records. A run that refuses to retrain shows as failed.
# It writes to the volume as user 10001, whom train.yaml makes the owner.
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
          securityContext: {runAsNonRoot: true, fsGroup: 10001}
          containers:
            - name: retrain
              image: adclick:0.3.0
              args: [retrain]
              envFrom: [{secretRef: {name: adclick}}]
              resources:
                requests: {cpu: "1", memory: 1Gi}
                limits: {memory: 4Gi}
              securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false}
              volumeMounts:
                - {name: tmp, mountPath: /tmp}
                - {name: models, mountPath: /models}
          volumes:
            - {name: tmp, emptyDir: {}}
            - {name: models, persistentVolumeClaim: {claimName: adclick-models}}
