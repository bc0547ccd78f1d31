# For the release of an operator that owns the group example.com: before its CRDs are applied, take the cluster as far towards
# them as can be done with the old operator running. The ConfigMap example-crds has those CRDs. See docs/tasks/crds-by-gitops.md.
apiVersion: batch/v1
kind: Job
metadata:
  name: example-prepare
  namespace: example-system
  annotations:
    helm.sh/hook: pre-upgrade,pre-rollback
    helm.sh/hook-delete-policy: before-hook-creation
    argocd.argoproj.io/hook: PreSync
    # A Job cannot be changed, so Flux must replace it for each release.
    kustomize.toolkit.fluxcd.io/force: enabled
spec:
  activeDeadlineSeconds: 1800
  backoffLimit: 2
  template:
    spec:
      serviceAccountName: example-prepare
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: prepare
          image: svm-controller:dev
          command: [/kubectl-svm]
          args: [upgrade, --prepare, --filename=/crds]
          volumeMounts:
            - {name: crds, mountPath: /crds, readOnly: true}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
      volumes:
        - name: crds
          configMap: {name: example-crds}
---
# The account and its role are hooks too, so that they come before the Job, and go when it has succeeded.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: example-prepare
  namespace: example-system
  annotations:
    helm.sh/hook: pre-upgrade,pre-rollback
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    argocd.argoproj.io/hook: PreSync
    argocd.argoproj.io/sync-wave: "-1"
    argocd.argoproj.io/hook-delete-policy: BeforeHookCreation,HookSucceeded
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: example-prepare
  annotations:
    helm.sh/hook: pre-upgrade,pre-rollback
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    argocd.argoproj.io/hook: PreSync
    argocd.argoproj.io/sync-wave: "-1"
    argocd.argoproj.io/hook-delete-policy: BeforeHookCreation,HookSucceeded
rules:
  # The CRDs of the release. One that is new must be created, and a name cannot limit that.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, create]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [widgets.example.com]
    verbs: [update, patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions/status]
    resourceNames: [widgets.example.com]
    verbs: [patch]
  # Their objects.
  - apiGroups: [example.com]
    resources: ["*"]
    verbs: [get, patch]
  # Any object can have an ownerReference to those. This includes every Secret.
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [list]
  # Helm's records. Add the kinds that the operator creates as children.
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [get, patch]
  # Whether all API servers agree, who calls the old version, and the size of etcd.
  - nonResourceURLs: [/metrics, /flagz, /statusz]
    verbs: [get]
  # The address of each API server.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    resourceNames: [kubernetes]
    verbs: [get]
  # The conversion webhook, if the CRDs have one.
  - apiGroups: [""]
    resources: [services]
    resourceNames: [example-webhook]
    verbs: [get]
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: ["https:example-webhook:443"]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: example-prepare
  annotations:
    helm.sh/hook: pre-upgrade,pre-rollback
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    argocd.argoproj.io/hook: PreSync
    argocd.argoproj.io/sync-wave: "-1"
    argocd.argoproj.io/hook-delete-policy: BeforeHookCreation,HookSucceeded
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: example-prepare}
subjects:
  - {kind: ServiceAccount, name: example-prepare, namespace: example-system}
