apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: svm-controller
  namespace: svm-system
rules:
  # Leader election.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
  # What the automatic trigger has seen, and what is known to be stale.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, create, update, patch]
  # The originals of objects that lose a value, where --backup-namespace names this namespace.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  # An empty Secret, which shows whether those copies would be encrypted.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [svm-backup-probe]
    verbs: [get, patch]
