# A cluster's provisioner would make this volume. The local control plane has none.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: disk-1
  labels:
    topology.kubernetes.io/zone: north-1
spec:
  storageClassName: local
  accessModes: [ReadWriteOnce]
  capacity:
    storage: 1Gi
  hostPath:
    path: /mnt/disk-1
---
apiVersion: steps.example.com/v1
kind: Database
metadata:
  name: orders
spec:
  size: 1Gi
  storageClass: local
