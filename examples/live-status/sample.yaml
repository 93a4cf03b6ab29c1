apiVersion: live-status.example.com/v1
kind: Backup
metadata:
  name: nightly
spec:
  bucket: archive
  seconds: 3
