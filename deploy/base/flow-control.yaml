# Rewrites get a small share of the API server, and borrow seats only while others are idle.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: svm-bulk
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 10
    limitResponse:
      type: Queue
      # There is one client, so one queue, long enough for every write it has in flight.
      queuing: {queues: 1, handSize: 1, queueLengthLimit: 512}
---
# A migration of Leases uses patch, so it does not match here.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: svm-leader-election
spec:
  matchingPrecedence: 700
  priorityLevelConfiguration: {name: leader-election}
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: svm-controller, namespace: svm-system}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, create, update]
          namespaces: [svm-system]
---
# Progress and verdicts go where any other service account's requests do.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: svm-status
spec:
  matchingPrecedence: 710
  priorityLevelConfiguration: {name: workload-low}
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: svm-controller, namespace: svm-system}
      resourceRules:
        - apiGroups: [svm.dev, storagemigration.k8s.io, migration.k8s.io]
          resources: [storageversionmigrations, storageversionmigrations/status]
          verbs: ["*"]
          clusterScope: true
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: svm-bulk
spec:
  matchingPrecedence: 720
  priorityLevelConfiguration: {name: svm-bulk}
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: svm-controller, namespace: svm-system}
      resourceRules:
        - apiGroups: ["*"]
          resources: ["*"]
          verbs: [get, list, patch]
          namespaces: ["*"]
          clusterScope: true
