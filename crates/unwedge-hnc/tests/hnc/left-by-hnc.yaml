# A cluster as HNC leaves it: org, its full child team, and the subnamespace svc below that.
apiVersion: v1
kind: Namespace
metadata:
  name: default
  labels:
    hnc.x-k8s.io/included-namespace: "true"
    default.tree.hnc.x-k8s.io/depth: "0"
---
apiVersion: v1
kind: Namespace
metadata:
  name: org
  labels:
    hnc.x-k8s.io/included-namespace: "true"
    org.tree.hnc.x-k8s.io/depth: "0"
---
apiVersion: v1
kind: Namespace
metadata:
  name: team
  labels:
    hnc.x-k8s.io/included-namespace: "true"
    team.tree.hnc.x-k8s.io/depth: "0"
    org.tree.hnc.x-k8s.io/depth: "1"
---
apiVersion: v1
kind: Namespace
metadata:
  name: svc
  annotations: {hnc.x-k8s.io/subnamespace-of: team}
  labels:
    hnc.x-k8s.io/included-namespace: "true"
    svc.tree.hnc.x-k8s.io/depth: "0"
    team.tree.hnc.x-k8s.io/depth: "1"
    org.tree.hnc.x-k8s.io/depth: "2"
---
apiVersion: hnc.x-k8s.io/v1alpha2
kind: HierarchyConfiguration
metadata: {name: hierarchy, namespace: org}
spec: {}
status: {children: [team]}
---
apiVersion: hnc.x-k8s.io/v1alpha2
kind: HierarchyConfiguration
metadata: {name: hierarchy, namespace: team, finalizers: [hnc.x-k8s.io/hasSubnamespace]}
spec: {parent: org}
status: {children: [svc]}
---
apiVersion: hnc.x-k8s.io/v1alpha2
kind: HierarchyConfiguration
metadata: {name: hierarchy, namespace: svc}
spec: {parent: team}
status: {}
---
apiVersion: hnc.x-k8s.io/v1alpha2
kind: SubnamespaceAnchor
metadata: {name: svc, namespace: team, finalizers: [hnc.x-k8s.io]}
spec: {}
status: {status: Ok}
---
apiVersion: hnc.x-k8s.io/v1alpha2
kind: HNCConfiguration
metadata: {name: config}
spec:
  resources:
  - {resource: secrets, mode: Propagate}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: admins
  namespace: org
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: admin}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: admins}
---
apiVersion: v1
kind: Secret
metadata:
  name: key
  namespace: org
data: {key: c2VjcmV0}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: admins
  namespace: team
  labels: {hnc.x-k8s.io/inherited-from: org, app.kubernetes.io/managed-by: hnc.x-k8s.io}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: admin}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: admins}
---
apiVersion: v1
kind: Secret
metadata:
  name: key
  namespace: team
  labels: {hnc.x-k8s.io/inherited-from: org, app.kubernetes.io/managed-by: hnc.x-k8s.io}
data: {key: c2VjcmV0}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: admins
  namespace: svc
  labels: {hnc.x-k8s.io/inherited-from: org, app.kubernetes.io/managed-by: hnc.x-k8s.io}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: admin}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: admins}
---
apiVersion: v1
kind: Secret
metadata:
  name: key
  namespace: svc
  labels: {hnc.x-k8s.io/inherited-from: org, app.kubernetes.io/managed-by: hnc.x-k8s.io}
data: {key: c2VjcmV0}
