# Needs a model in the bucket (see train.yaml), an image that the cluster can pull, and the secret
# `adclick`, which names the bucket and PostgreSQL. docs/deployment.md has the steps.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: adclick
spec:
  selector:
    matchLabels: {app: adclick}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app: adclick}
    spec:
      # Or the Service below would set ADCLICK_PORT=tcp://...
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 35
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: adclick
          image: adclick:0.4.0
          envFrom:
            - secretRef: {name: adclick}
          env:
            # Not writable, so recording without PostgreSQL stops the start, and loses no rows.
            - {name: ADCLICK_DATA_DIR, value: /replicas-need-ADCLICK_DATABASE_URL}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          lifecycle:
            # Time for the Service to stop sending requests here.
            preStop:
              sleep: {seconds: 5}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {cpu: "1", memory: 768Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: adclick
spec:
  selector: {app: adclick}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: adclick
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: adclick}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 80}
