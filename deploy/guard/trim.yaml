# The API server accepts any status.storedVersions. A version that is taken out by hand, with objects still stored in it,
# lets in the release that makes them unreadable. This is against accidents, so it goes by the field manager: migrators pass.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: svm-guard-trim
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [apiextensions.k8s.io]
        apiVersions: ["*"]
        resources: [customresourcedefinitions/status]
        operations: [UPDATE]
  matchConditions:
    - name: takes-a-version-out
      expression: >-
        has(oldObject.status.storedVersions) && oldObject.status.storedVersions != null &&
        has(object.status.storedVersions) && object.status.storedVersions != null &&
        oldObject.status.storedVersions.exists(version, !(version in object.status.storedVersions))
  variables:
    # A request with no fieldManager is named after its user agent, which only managedFields show. Whoever changes a field owns it.
    - name: managers
      expression: >-
        has(request.options.fieldManager) ? [request.options.fieldManager] :
        object.metadata.?managedFields.orValue([])
        .filter(entry, entry.?fieldsV1[?'f:status'][?'f:storedVersions'].hasValue())
        .map(entry, entry.manager)
  validations:
    - expression: >-
        !variables.managers.exists(manager, manager.matches('^kubectl([.]exe|-patch|-edit|-replace|-client-side-apply)?$'))
      reason: Forbidden
      messageExpression: >-
        'objects may still be stored in the versions that this takes out of status.storedVersions. ' +
        'Migrate them, which trims the list too: kubectl svm migrate ' + object.metadata.name
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: svm-guard-trim
spec:
  policyName: svm-guard-trim
  validationActions: [Deny]
