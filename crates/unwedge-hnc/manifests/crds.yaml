apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hierarchyconfigurations.hnc.x-k8s.io
spec:
  group: hnc.x-k8s.io
  scope: Namespaced
  names:
    kind: HierarchyConfiguration
    listKind: HierarchyConfigurationList
    plural: hierarchyconfigurations
    singular: hierarchyconfiguration
  versions:
  - name: v1alpha2
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: A namespace's place in its tree.
        type: object
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata:
            type: object
            properties:
              name: {type: string, enum: [hierarchy]}
          spec:
            type: object
            properties:
              parent:
                description: The parent namespace. A root has none.
                type: string
              allowCascadingDeletion:
                description: Lets subnamespaces at or below this namespace be deleted together with their children.
                type: boolean
              subnamespaceNamePattern:
                description: A regular expression for the whole name of each new subnamespace below. {parent} stands for the name of its parent.
                type: string
                maxLength: 256
              labels:
                description: Set on the namespace and all its descendants. Each key must match a --managed-namespace-label.
                type: array
                items:
                  type: object
                  required: [key, value]
                  properties:
                    key: {type: string}
                    value: {type: string}
              annotations:
                description: The same, for --managed-namespace-annotation.
                type: array
                items:
                  type: object
                  required: [key, value]
                  properties:
                    key: {type: string}
                    value: {type: string}
          status:
            type: object
            properties:
              children:
                description: The direct children, in order.
                type: array
                items: {type: string}
              conditions:
                description: What is wrong. There are none while all is well.
                type: array
                items:
                  type: object
                  required: [type, status, reason, message, lastTransitionTime]
                  properties:
                    type: {type: string, maxLength: 316}
                    status: {type: string, enum: ["True", "False", "Unknown"]}
                    reason: {type: string, minLength: 1, maxLength: 1024}
                    message: {type: string, maxLength: 32768}
                    lastTransitionTime: {type: string, format: date-time}
                    observedGeneration: {type: integer, format: int64, minimum: 0}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: subnamespaceanchors.hnc.x-k8s.io
  labels:
    hnc.x-k8s.io/has-conditions: "true"
spec:
  group: hnc.x-k8s.io
  scope: Namespaced
  names:
    kind: SubnamespaceAnchor
    listKind: SubnamespaceAnchorList
    plural: subnamespaceanchors
    singular: subnamespaceanchor
    shortNames: [subns]
  versions:
  - name: v1alpha2
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: Asks for a subnamespace of its own name. Deleting it deletes that namespace.
        type: object
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata:
            type: object
          spec:
            type: object
            properties:
              labels:
                description: Set on the namespace and all its descendants. Each key must match a --managed-namespace-label.
                type: array
                items:
                  type: object
                  required: [key, value]
                  properties:
                    key: {type: string}
                    value: {type: string}
              annotations:
                description: The same, for --managed-namespace-annotation.
                type: array
                items:
                  type: object
                  required: [key, value]
                  properties:
                    key: {type: string}
                    value: {type: string}
          status:
            type: object
            default: {observedGeneration: -1}
            properties:
              status:
                description: Missing, Ok, Conflict (the name is taken) or Forbidden (the name is unmanaged).
                type: string
              observedGeneration:
                description: The generation that the conditions describe.
                type: integer
                format: int64
              conditions:
                description: Ready, which is true once the namespace has its labels and its copies.
                type: array
                items:
                  type: object
                  required: [type, status, reason, message, lastTransitionTime]
                  properties:
                    type: {type: string, maxLength: 316}
                    status: {type: string, enum: ["True", "False", "Unknown"]}
                    reason: {type: string, minLength: 1, maxLength: 1024}
                    message: {type: string, maxLength: 32768}
                    lastTransitionTime: {type: string, format: date-time}
                    observedGeneration: {type: integer, format: int64, minimum: 0}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hncconfigurations.hnc.x-k8s.io
spec:
  group: hnc.x-k8s.io
  scope: Cluster
  names:
    kind: HNCConfiguration
    listKind: HNCConfigurationList
    plural: hncconfigurations
    singular: hncconfiguration
  versions:
  - name: v1alpha2
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: Which types are propagated, beside Roles and RoleBindings.
        type: object
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata:
            type: object
            properties:
              name: {type: string, enum: [config]}
          spec:
            type: object
            properties:
              resources:
                type: array
                items:
                  required: [resource]
                  type: object
                  properties:
                    group:
                      description: Omitted for the core group.
                      type: string
                    resource:
                      description: The plural, such as secrets.
                      type: string
                    mode:
                      description: Propagate if omitted.
                      type: string
                      enum: [Propagate, AllowPropagate, Remove, Ignore]
          status:
            type: object
            properties:
              resources:
                type: array
                items:
                  required: [group, version, resource]
                  type: object
                  properties:
                    group: {type: string}
                    version: {type: string}
                    resource: {type: string}
                    mode: {type: string}
                    numPropagatedObjects: {type: integer, minimum: 0}
                    numSourceObjects: {type: integer, minimum: 0}
              conditions:
                description: What is wrong. There are none while all is well.
                type: array
                items:
                  type: object
                  required: [type, status, reason, message, lastTransitionTime]
                  properties:
                    type: {type: string, maxLength: 316}
                    status: {type: string, enum: ["True", "False", "Unknown"]}
                    reason: {type: string, minLength: 1, maxLength: 1024}
                    message: {type: string, maxLength: 32768}
                    lastTransitionTime: {type: string, format: date-time}
                    observedGeneration: {type: integer, format: int64, minimum: 0}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hierarchicalresourcequotas.hnc.x-k8s.io
spec:
  group: hnc.x-k8s.io
  scope: Namespaced
  names:
    kind: HierarchicalResourceQuota
    listKind: HierarchicalResourceQuotaList
    plural: hierarchicalresourcequotas
    singular: hierarchicalresourcequota
    shortNames: [hrq]
  versions:
  - name: v1alpha2
    served: true
    storage: true
    additionalPrinterColumns:
    - {name: Request, type: string, jsonPath: .status.requestsSummary}
    - {name: Limit, type: string, jsonPath: .status.limitsSummary}
    schema:
      openAPIV3Schema:
        description: Limits for a whole subtree.
        type: object
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata:
            type: object
          spec:
            type: object
            properties:
              hard:
                type: object
                additionalProperties:
                  anyOf: [{type: integer}, {type: string}]
                  pattern: '^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+))?$'
                  x-kubernetes-int-or-string: true
              scopeSelector:
                description: Not supported. It is kept where a fork of HNC stored it, and that quota is not enforced.
                type: object
                x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            properties:
              hard:
                type: object
                additionalProperties:
                  anyOf: [{type: integer}, {type: string}]
                  pattern: '^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+))?$'
                  x-kubernetes-int-or-string: true
              used:
                type: object
                additionalProperties:
                  anyOf: [{type: integer}, {type: string}]
                  pattern: '^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+))?$'
                  x-kubernetes-int-or-string: true
              requestsSummary: {type: string}
              limitsSummary: {type: string}
