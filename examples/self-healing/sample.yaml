apiVersion: self-healing.example.com/v1
kind: Website
metadata:
  name: shop
spec:
  port: 80
