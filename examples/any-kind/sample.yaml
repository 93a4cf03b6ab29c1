apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  labels: {audit: "yes"}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: web, image: example.com/web}]
---
apiVersion: v1
kind: Secret
metadata:
  name: token
  labels: {owner: ann}
