apiVersion: v1
kind: ConfigMap
metadata:
  name: ann
  labels: {team: red}
---
apiVersion: indexes.example.com/v1
kind: Team
metadata:
  name: red
spec:
  limit: 2
