apiVersion: access.example.com/v1
kind: Resource
metadata:
  name: wiki
spec:
  description: The team's wiki
---
apiVersion: access.example.com/v1
kind: Grant
metadata:
  name: wiki-editors
spec:
  resource: wiki
  user: editors@example.com
  role: writer
