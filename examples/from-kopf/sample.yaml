# Kopf handled this with size 1, and someone edited it after Kopf had stopped.
apiVersion: kopf.example.com/v1
kind: Database
metadata:
  name: orders
  finalizers: [kopf.zalando.org/KopfFinalizerMarker]
  annotations:
    kopf.zalando.org/last-handled-configuration: |
      {"spec":{"size":1}}
spec:
  size: 2
