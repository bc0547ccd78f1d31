apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: svm-controller
rules:
  # Our own API. The trigger and the mirrors create and delete migrations, and a TTL deletes them.
  - apiGroups: [svm.dev]
    resources: [storageversionmigrations]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [svm.dev]
    resources: [storageversionmigrations/status]
    verbs: [update, patch]
  # The other StorageVersionMigration APIs.
  - apiGroups: [storagemigration.k8s.io, migration.k8s.io]
    resources: [storageversionmigrations]
    verbs: [get, list, watch]
  - apiGroups: [storagemigration.k8s.io, migration.k8s.io]
    resources: [storageversionmigrations/status]
    verbs: [update, patch]
  # Storage versions, and the trim of status.storedVersions.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions/status]
    verbs: [patch]
  # Whether admission could change an object during a write.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, mutatingadmissionpolicies]
    verbs: [list]
  # Listing one namespace at a time gets past an unreadable object.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  # The key that each API server writes, the size of etcd, and how often that is compacted.
  - nonResourceURLs: [/metrics, /flagz, /statusz]
    verbs: [get]
  # The API servers' own addresses, where the Service does not lead to each.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    resourceNames: [kubernetes]
    verbs: [get]
  # Delegated authentication and authorization of the controller's own /metrics.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
