apiVersion: v1
kind: ConfigMap
metadata:
  name: colours
  labels:
    example.com/traced: ""
data:
  sky: blue
