apiVersion: v1
kind: List
items:
- &a {apiVersion: v1, kind: A, metadata: {name: a}, n: [0x1f, 1_0, 1e3, yes, !!binary YQ==]}
- <<: *a
  text: |
    b
---
