apiVersion: v1
kind: ConfigMap
metadata:
  name: friendly
data:
  text: Hello, {who}!
---
apiVersion: example.unwedge.dev/v1
kind: Greeting
metadata:
  name: world
spec:
  who: world
  template: friendly
---
# This one waits, until: kubectl create configmap formal --from-literal='text=Dear {who},'
apiVersion: example.unwedge.dev/v1
kind: Greeting
metadata:
  name: reader
spec:
  who: reader
  template: formal
