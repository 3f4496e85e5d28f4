# Roles and RoleBindings are always inherited.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: auditors
  namespace: acme
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: auditors}
---
apiVersion: hnc.x-k8s.io/v1alpha2
kind: HNCConfiguration
metadata:
  name: config
spec:
  resources:
  - resource: configmaps
---
# This one goes to shop and cart, and not to tools.
apiVersion: v1
kind: ConfigMap
metadata:
  name: currency
  namespace: acme
  annotations:
    propagate.hnc.x-k8s.io/treeSelect: shop
data:
  code: EUR
