apiVersion: job-watcher.example.com/v1
kind: Workflow
metadata:
  name: report
spec:
  image: busybox
