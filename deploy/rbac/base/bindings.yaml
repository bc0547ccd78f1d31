apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: svm-controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: svm-controller
subjects:
  - kind: ServiceAccount
    name: svm-controller
    namespace: svm-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: svm-controller-migrate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: svm-controller-migrate
subjects:
  - kind: ServiceAccount
    name: svm-controller
    namespace: svm-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: svm-controller
  namespace: svm-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: svm-controller
subjects:
  - kind: ServiceAccount
    name: svm-controller
    namespace: svm-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: svm-controller-apiservers
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: svm-controller-apiservers
subjects:
  - kind: ServiceAccount
    name: svm-controller
    namespace: svm-system
