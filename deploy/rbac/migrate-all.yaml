apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: svm-controller-migrate
rules:
  # The controller never creates these objects. Some API servers check `create`
  # before they report that an applied object was deleted meanwhile.
  # This also covers the namespace svm-backups, and the originals that are saved there.
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [get, list, patch, create]
