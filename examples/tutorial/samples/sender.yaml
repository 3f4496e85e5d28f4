apiVersion: v1
kind: ConfigMap
metadata:
  name: sender
data:
  name: Charles Babbage
