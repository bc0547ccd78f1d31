# For the chart of an operator that owns the group example.com: after each upgrade, migrate its
# custom resources. svm-controller need not be installed. See docs/tasks/crds-by-gitops.md.
apiVersion: batch/v1
kind: Job
metadata:
  name: example-migrate
  namespace: example-system
  annotations:
    helm.sh/hook: post-upgrade,post-rollback
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  activeDeadlineSeconds: 1800
  ttlSecondsAfterFinished: 86400
  backoffLimit: 2
  template:
    spec:
      serviceAccountName: example-migrate
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: migrate
          image: svm-controller:dev
          command: [/kubectl-svm]
          # An object that would lose a value fails. With --pruning=Allow or --mutation=Allow it is first
          # saved in a Secret, which belongs neither to the Job nor to the release, and so outlives both.
          args: [migrate, --group=example.com, --backup-namespace=example-system]
          resources:
            requests: {cpu: 100m, memory: 64Mi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: example-migrate
  namespace: example-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: example-migrate
rules:
  - apiGroups: [example.com]
    resources: ["*"]
    verbs: [get, list, patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions/status]
    resourceNames: [widgets.example.com]
    verbs: [patch]
  # Whether admission could change an object during a write.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, mutatingadmissionpolicies]
    verbs: [list]
  # Listing one namespace at a time gets past an unreadable object.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list]
  # Whether all API servers agree, and the size of etcd.
  - nonResourceURLs: [/metrics, /flagz, /statusz]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: example-migrate
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: example-migrate}
subjects:
  - {kind: ServiceAccount, name: example-migrate, namespace: example-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: example-migrate
  namespace: kube-system
rules:
  # The identity Leases say which API servers are live.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list]
  # Events have no watch cache, so a list of them shows when etcd has been compacted.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: example-migrate
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: example-migrate}
subjects:
  - {kind: ServiceAccount, name: example-migrate, namespace: example-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: example-migrate
  namespace: default
rules:
  # The address of each API server.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    resourceNames: [kubernetes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: example-migrate
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: example-migrate}
subjects:
  - {kind: ServiceAccount, name: example-migrate, namespace: example-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: example-migrate
  namespace: example-system
rules:
  # The originals of objects that lose a value.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  # An empty Secret, which shows whether those copies would be encrypted.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [svm-backup-probe]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: example-migrate
  namespace: example-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: example-migrate}
subjects:
  - {kind: ServiceAccount, name: example-migrate, namespace: example-system}
---
# What check -f reads besides: every resource's ownerReferences, and Helm's records. That includes
# every Secret, which the Job above does not need. Bind it only for a Job that runs check.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: example-check
rules:
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [list]
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [get]
