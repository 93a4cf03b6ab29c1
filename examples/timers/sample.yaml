apiVersion: timers.example.com/v1
kind: Monitor
metadata:
  name: shop
spec:
  target: shop.example.com
  every: 2s
  report: "0 8 * * 1-5"
