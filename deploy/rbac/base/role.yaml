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
  # The originals of objects that lose a field.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
