apiVersion: example.unwedge.dev/v1
kind: Note
metadata:
  name: shopping
spec:
  text: |
    Bread
    Olives
