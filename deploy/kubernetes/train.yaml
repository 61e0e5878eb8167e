# Trains from a database into the bucket. The service cannot start until there is a model.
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
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: train
          image: adclick:0.4.0
          args: [train, $(WAREHOUSE_URL), --table, visitors]
          envFrom:
            - secretRef: {name: adclick}
            - secretRef: {name: adclick-warehouse}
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
      volumes:
        - {name: tmp, emptyDir: {}}
