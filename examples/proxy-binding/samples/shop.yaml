# The admin's part: which kinds of workload may be bound.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: proxy-binding-workloads
  labels:
    unwedge.dev/aggregate-to: proxy-binding
rules:
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: [list, watch, update]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
  labels:
    egress: proxied
spec:
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      containers:
        - name: shop
          image: shop
          env:
            - {name: CURRENCY, value: EUR}
---
apiVersion: example.unwedge.dev/v1
kind: ProxyBinding
metadata:
  name: egress
spec:
  subject:
    apiVersion: apps/v1
    kind: Deployment
    selector:
      matchLabels: {egress: proxied}
  url: http://proxy.egress:3128
  caConfigMap: proxy-ca
