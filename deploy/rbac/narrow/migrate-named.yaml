apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: svm-controller-migrate
rules:
  # List the resources to migrate. Add RESOURCE/status to use spec.subresource.
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [get, list, patch]
