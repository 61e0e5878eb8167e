# adclick as a KServe InferenceService. Needs KServe, and all that kubernetes/service.yaml needs.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: adclick
spec:
  predictor:
    minReplicas: 1
    # Or KServe's Service would set ADCLICK_PORT=tcp://...
    enableServiceLinks: false
    automountServiceAccountToken: false
    containers:
      - name: kserve-container
        image: adclick:0.4.0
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
        # All of it is on the container, since Knative by default refuses one on the pod.
        securityContext:
          runAsNonRoot: true
          seccompProfile: {type: RuntimeDefault}
          readOnlyRootFilesystem: true
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
        volumeMounts:
          - {name: tmp, mountPath: /tmp}
    volumes:
      - {name: tmp, emptyDir: {}}
