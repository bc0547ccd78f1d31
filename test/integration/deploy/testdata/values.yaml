image:
  registry: mirror.example/
  repository: svm
  tag: v9
  digest: sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
imagePullSecrets: [{name: mirror}]
replicaCount: 1
controllers: ["*", auto-trigger-controller]
extraArgs: [--kube-api-qps=500]
extraEnv: [{name: GOMEMLIMIT, value: 900MiB}]
extraVolumes: [{name: scratch, emptyDir: {}}]
extraVolumeMounts: [{name: scratch, mountPath: /scratch}]
port: 8443
rbac:
  migrate:
    - apiGroups: [flow.example.com, automatic.example.com]
      resources: [widgets]
serviceAccount:
  name: migrator
  annotations: {note: kept}
flowControl: {nominalConcurrencyShares: 5}
resources:
  limits: {memory: 1Gi}
podDisruptionBudget: {maxUnavailable: 50%}
networkPolicy: {enabled: true, metricsFrom: []}
dashboard: {enabled: true}
commonLabels: {team: storage}
podLabels: {tier: control}
podAnnotations: {note: kept}
priorityClassName: system-cluster-critical
nodeSelector: {pool: system}
tolerations: [{key: CriticalAddonsOnly, operator: Exists}]
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 1
        preference:
          matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
topologySpreadConstraints:
  - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
