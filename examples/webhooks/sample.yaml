apiVersion: webhooks.example.com/v1
kind: Bucket
metadata:
  name: photos
spec:
  size: 20
