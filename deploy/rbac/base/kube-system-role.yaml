apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: svm-controller-apiservers
  namespace: kube-system
rules:
  # The identity Leases say which API servers are live.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list]
  # The CA of client certificates, for delegated authentication.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [extension-apiserver-authentication]
    verbs: [get, list, watch]
  # Events have no watch cache, so a list of them shows when etcd has been compacted.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
