apiVersion: database.example.com/v1
kind: Database
metadata:
  name: orders
spec:
  replicas: 3
  storage: 1Gi
  settings:
    maxmemory: 512mb
