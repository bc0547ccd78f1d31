# Deleting a CRD deletes every object of it. kubectl apply --force and Flux's force do that by themselves,
# when the API server refuses a release as Invalid.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: svm-guard-deletion
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [apiextensions.k8s.io]
        apiVersions: ["*"]
        resources: [customresourcedefinitions]
        operations: [DELETE]
  validations:
    - expression: >-
        has(oldObject.metadata.deletionTimestamp) ||
        oldObject.metadata.?annotations[?'svm.dev/allow-deletion'].orValue('') == 'true'
      reason: Forbidden
      messageExpression: >-
        'deleting this CRD would delete all of its objects. If a release was refused, see why: kubectl svm check -f RELEASE. ' +
        'If the objects may go, allow it first: kubectl annotate crd ' + oldObject.metadata.name + ' --overwrite svm.dev/allow-deletion=true'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: svm-guard-deletion
spec:
  policyName: svm-guard-deletion
  validationActions: [Deny]
  # To guard only some CRDs, add matchResources.objectSelector.
