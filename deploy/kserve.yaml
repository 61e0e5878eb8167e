# adclick as a KServe InferenceService. Needs KServe, a model on the volume (see
# kubernetes/train.yaml), an image that the cluster can pull, and the secret of kubernetes/service.yaml.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: adclick
  annotations:
    # By default, Knative refuses a volume claim. Before KServe 0.16, this mode is RawDeployment.
    serving.kserve.io/deploymentMode: Standard
spec:
  predictor:
    minReplicas: 1
    # Or KServe's Service would set ADCLICK_PORT=tcp://...
    enableServiceLinks: false
    containers:
      - name: kserve-container
        image: adclick:0.3.0
        envFrom:
          - secretRef: {name: adclick}
        env:
          # Or KServe takes a custom container to speak its first protocol.
          - {name: PROTOCOL, value: v2}
          # Not writable, so recording without PostgreSQL stops the start, and loses no rows.
          - {name: ADCLICK_DATA_DIR, value: /replicas-need-ADCLICK_DATABASE_URL}
        ports:
          - {containerPort: 8000, protocol: TCP}
        readinessProbe:
          httpGet: {path: /v2/health/ready, port: 8000}
        resources:
          requests: {cpu: 500m, memory: 256Mi}
          limits: {cpu: "1", memory: 768Mi}
        volumeMounts:
          - {name: models, mountPath: /models, readOnly: true}
    volumes:
      - name: models
        persistentVolumeClaim: {claimName: adclick-models, readOnly: true}
