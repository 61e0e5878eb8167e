# The model folder. Its storage class must let several nodes mount it, and support file locks.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: adclick-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 10Gi}
