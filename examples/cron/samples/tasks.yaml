apiVersion: example.unwedge.dev/v1
kind: Task
metadata:
  name: backup
spec:
  command: pg_dump shop
  hour: 3
---
apiVersion: example.unwedge.dev/v2
kind: Task
metadata:
  name: report
spec:
  command: mail-report
  schedule:
    hour: 7
    minute: 30
