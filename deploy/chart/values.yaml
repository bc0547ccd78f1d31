image:
  # Where you pushed the image. Leave it empty if the nodes already have it.
  registry: ""
  repository: svm-controller
  # Defaults to the chart's appVersion.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One leads and the others stand by.
replicaCount: 2

# The value of --controllers, such as ["*", auto-trigger-controller, references-controller].
controllers: []
# More flags, such as [--kube-api-qps=200]. See docs/reference/flags.md.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
# Serves the probes and /metrics over HTTPS.
port: 10270

crds:
  install: true
  # Deleting the CRD deletes every migration, so `helm uninstall` leaves it.
  keep: true

# Admission policies that refuse the deletion of a CRD, and a trim of its storedVersions by kubectl. See docs/tasks/crds-by-gitops.md.
guard:
  enabled: false
  # A label selector, such as {matchLabels: {team: data}}, for the CRDs whose deletion is refused. Empty selects all.
  deletionSelector: {}

rbac:
  create: true
  # Limits what can be migrated, such as [{apiGroups: [""], resources: [secrets]}]. Empty allows everything.
  migrate: []

serviceAccount:
  create: true
  name: svm-controller
  annotations: {}

# API Priority and Fairness: rewrites get a priority level of their own.
flowControl:
  enabled: true
  nominalConcurrencyShares: 10

resources:
  requests: {cpu: 100m, memory: 128Mi}

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

networkPolicy:
  enabled: false
  # Who may reach /metrics. Empty allows everyone.
  metricsFrom:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring
  # The API servers and DNS. Add etcd's port if you pass --etcd-servers.
  egress:
    - ports:
        - port: 443
        - port: 6443
        - port: 53
        - {port: 53, protocol: UDP}

# These two need the Prometheus Operator's CRDs. Set the labels that your Prometheus selects.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
  # The controller signs its own certificate unless it is given --tls-cert-file.
  tlsConfig: {insecureSkipVerify: true}
prometheusRule:
  enabled: false
  # Alert once an encryption key has been the write key for so many days. 0 leaves that alert out.
  maxKeyAgeDays: 0
  labels: {}

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

commonLabels: {}
podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
# Empty prefers a different node for each replica.
topologySpreadConstraints: []

# These two meet the restricted Pod Security Standard. The image's user is 65532.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
