apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hnc-admin
  labels:
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
- apiGroups: [hnc.x-k8s.io]
  resources: [hierarchyconfigurations, subnamespaceanchors, hierarchicalresourcequotas]
  verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hnc-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
- apiGroups: [hnc.x-k8s.io]
  resources: [subnamespaceanchors, hierarchicalresourcequotas]
  verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hnc-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
- apiGroups: [hnc.x-k8s.io]
  resources: [hierarchyconfigurations, subnamespaceanchors, hierarchicalresourcequotas, hncconfigurations]
  verbs: [get, list, watch]
