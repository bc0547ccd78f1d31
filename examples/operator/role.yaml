---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: widget-operator
rules:
- nonResourceURLs:
  - /flagz
  - /metrics
  - /statusz
  verbs:
  - get
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - list
- apiGroups:
  - ""
  resources:
  - namespaces
  verbs:
  - get
  - list
- apiGroups:
  - admissionregistration.k8s.io
  resources:
  - mutatingadmissionpolicies
  - mutatingwebhookconfigurations
  verbs:
  - list
- apiGroups:
  - apiextensions.k8s.io
  resourceNames:
  - widgets.example.com
  resources:
  - customresourcedefinitions
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - apiextensions.k8s.io
  resourceNames:
  - widgets.example.com
  resources:
  - customresourcedefinitions/status
  verbs:
  - patch
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - list
- apiGroups:
  - discovery.k8s.io
  resourceNames:
  - kubernetes
  resources:
  - endpointslices
  verbs:
  - get
- apiGroups:
  - example.com
  resources:
  - widgets
  verbs:
  - get
  - list
  - patch
