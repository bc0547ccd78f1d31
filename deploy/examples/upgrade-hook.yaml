# For the chart of an operator that owns the group example.com: after each upgrade, migrate its
# custom resources. svm-controller need not be installed. See docs/gitops.md.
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
          args: [migrate, --group=example.com]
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: example-migrate
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: example-migrate}
subjects:
  - {kind: ServiceAccount, name: example-migrate, namespace: example-system}
