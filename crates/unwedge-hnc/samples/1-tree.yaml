# acme
# ├── shop         a full namespace
# │   └── [s] cart
# └── [s] tools
apiVersion: v1
kind: Namespace
metadata:
  name: acme
---
apiVersion: v1
kind: Namespace
metadata:
  name: shop
---
apiVersion: hnc.x-k8s.io/v1alpha2
kind: SubnamespaceAnchor
metadata:
  name: tools
  namespace: acme
spec: {}
---
apiVersion: hnc.x-k8s.io/v1alpha2
kind: SubnamespaceAnchor
metadata:
  name: cart
  namespace: shop
spec: {}
---
apiVersion: hnc.x-k8s.io/v1alpha2
kind: HierarchyConfiguration
metadata:
  name: hierarchy
  namespace: shop
spec:
  parent: acme
