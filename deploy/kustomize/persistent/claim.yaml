apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: pillion-data}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 2Gi}}
