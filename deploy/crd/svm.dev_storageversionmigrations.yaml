---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: storageversionmigrations.svm.dev
spec:
  group: svm.dev
  names:
    kind: StorageVersionMigration
    listKind: StorageVersionMigrationList
    plural: storageversionmigrations
    shortNames:
    - svm
    singular: storageversionmigration
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.resource.resource
      name: Resource
      type: string
    - jsonPath: .spec.resource.group
      name: Group
      priority: 1
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.progress
      name: Progress
      type: string
    - jsonPath: .status.counts.failed
      name: Failed
      type: integer
    - jsonPath: .status.assurance
      name: Assurance
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.blockedBy
      name: Blocked-By
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: |-
          StorageVersionMigration asks for every object of a resource to be written
          again, so that etcd holds it in the current version and under the current key.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: StorageVersionMigrationSpec says what to migrate. Only suspend
              and maxQPS can be changed.
            properties:
              activeDeadlineSeconds:
                description: |-
                  ActiveDeadlineSeconds fails the migration when it has not finished in this time, its time in the queue included.
                  As with a Job, suspending resets it.
                format: int64
                maximum: 2147483647
                minimum: 1
                type: integer
              dryRun:
                description: DryRun reports what a migration would do, and writes
                  nothing.
                type: boolean
              encryption:
                description: Encryption is what the API servers are expected to write.
                  The migration waits until they do.
                properties:
                  allowConfigMismatch:
                    description: AllowConfigMismatch goes on although the API servers
                      have loaded different files.
                    type: boolean
                  configHash:
                    description: |-
                      ConfigHash is the SHA-256 of the EncryptionConfiguration file, in hex, with or without "sha256:".
                      It needs Kubernetes 1.34, and a named key outweighs it.
                    maxLength: 71
                    pattern: ^((sha256:)?[0-9a-fA-F]{64})?$
                    type: string
                  keyName:
                    description: KeyName is the write key's name in the EncryptionConfiguration,
                      or "identity" for no encryption.
                    maxLength: 253
                    type: string
                  kmsKeyID:
                    description: KMSKeyID is the key ID that the KMS v2 plugin reports.
                    maxLength: 1024
                    type: string
                  provider:
                    description: Provider tells apart keys of one name under different
                      providers.
                    enum:
                    - ""
                    - aescbc
                    - aesgcm
                    - secretbox
                    - kms
                    - identity
                    type: string
                type: object
              managedFields:
                default: Auto
                description: ManagedFields says what happens to managedFields entries
                  that name an old version.
                enum:
                - Auto
                - Relabel
                - Keep
                type: string
              maxQPS:
                description: MaxQPS limits this migration's requests a second. 0 leaves
                  only the controller's limit.
                format: int32
                minimum: 0
                type: integer
              minAssurance:
                description: |-
                  MinAssurance fails the migration, and trims nothing, rather than let it succeed with less. It defaults to the
                  controller's --default-min-assurance, which is Agreed.
                enum:
                - Verified
                - Agreed
                - Assumed
                type: string
              mutation:
                default: Auto
                description: |-
                  Mutation says whether admission may change an object during the write. Auto fails an object
                  that would change outside its metadata, Refuse one that would change at all, and Allow saves it and writes.
                enum:
                - Auto
                - Allow
                - Refuse
                type: string
              namespaces:
                description: |-
                  Namespaces limits the migration to these namespaces, at most 1,000. A limited migration
                  never trims a CRD's status.storedVersions.
                items:
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  type: string
                maxItems: 1000
                type: array
                x-kubernetes-list-type: atomic
              pace:
                description: Pace Gentle gives up some rate to keep other clients'
                  latency low. It defaults to Fast.
                enum:
                - Fast
                - Gentle
                type: string
              pruning:
                description: |-
                  Pruning says what happens to a custom resource whose write would drop a value. Allow saves it and writes.
                  Refuse fails it. So does Auto, the default, unless the CRD has the annotation svm.dev/pruning: Allow.
                enum:
                - Auto
                - Refuse
                - Allow
                type: string
              resource:
                description: Resource is the resource whose objects are written again.
                properties:
                  group:
                    default: ""
                    description: Group is the API group, empty for the core group.
                    maxLength: 253
                    pattern: ^([A-Za-z0-9][-.A-Za-z0-9]*)?$
                    type: string
                  resource:
                    description: Resource is the plural name, such as secrets.
                    maxLength: 253
                    pattern: ^[A-Za-z0-9][-.A-Za-z0-9]*$
                    type: string
                  version:
                    description: Version must be served if it is given. It does not
                      choose the storage version.
                    maxLength: 63
                    pattern: ^[-A-Za-z0-9]*$
                    type: string
                required:
                - resource
                type: object
              retryOf:
                description: RetryOf names a failed migration whose finished work
                  is not done again.
                maxLength: 253
                type: string
              storageVersion:
                description: |-
                  StorageVersion is the version that a CRD is expected to store. The migration waits until
                  the CRD exists and does, so that it can be applied before the CRD. Other migrations of the resource run meanwhile.
                maxLength: 63
                pattern: ^([a-z]([-a-z0-9]*[a-z0-9])?)?$
                type: string
              subresource:
                description: |-
                  Subresource "status" writes through /status, which gets past webhooks that
                  match only the main resource.
                enum:
                - ""
                - status
                type: string
              suspend:
                description: Suspend stops the work. It carries on from its checkpoint
                  when this is cleared.
                type: boolean
              ttlSecondsAfterFinished:
                description: TTLSecondsAfterFinished deletes this request that long
                  after it has finished.
                format: int32
                minimum: 0
                type: integer
            required:
            - resource
            type: object
            x-kubernetes-validations:
            - message: resource is immutable
              rule: 'self.resource.resource == oldSelf.resource.resource && self.resource.group
                == oldSelf.resource.group && (has(self.resource.version) ? self.resource.version
                : "") == (has(oldSelf.resource.version) ? oldSelf.resource.version
                : "")'
            - message: namespaces is immutable
              rule: '(has(self.namespaces) ? self.namespaces : []) == (has(oldSelf.namespaces)
                ? oldSelf.namespaces : [])'
            - message: storageVersion is immutable
              rule: '(has(self.storageVersion) ? self.storageVersion : "") == (has(oldSelf.storageVersion)
                ? oldSelf.storageVersion : "")'
            - message: dryRun is immutable
              rule: '(has(self.dryRun) ? self.dryRun : false) == (has(oldSelf.dryRun)
                ? oldSelf.dryRun : false)'
            - message: managedFields is immutable
              rule: self.managedFields == oldSelf.managedFields
            - message: mutation is immutable
              rule: self.mutation == oldSelf.mutation
            - message: pruning is immutable
              rule: '(has(self.pruning) ? self.pruning : "Auto") == (has(oldSelf.pruning)
                ? oldSelf.pruning : "Auto")'
            - message: pace is immutable
              rule: '(has(self.pace) ? self.pace : "Fast") == (has(oldSelf.pace) ?
                oldSelf.pace : "Fast")'
            - message: subresource is immutable
              rule: '(has(self.subresource) ? self.subresource : "") == (has(oldSelf.subresource)
                ? oldSelf.subresource : "")'
            - message: retryOf is immutable
              rule: '(has(self.retryOf) ? self.retryOf : "") == (has(oldSelf.retryOf)
                ? oldSelf.retryOf : "")'
            - message: encryption is immutable
              rule: '(has(self.encryption) && has(self.encryption.keyName) ? self.encryption.keyName
                : "") == (has(oldSelf.encryption) && has(oldSelf.encryption.keyName)
                ? oldSelf.encryption.keyName : "")'
            - message: encryption is immutable
              rule: '(has(self.encryption) && has(self.encryption.provider) ? self.encryption.provider
                : "") == (has(oldSelf.encryption) && has(oldSelf.encryption.provider)
                ? oldSelf.encryption.provider : "")'
            - message: encryption is immutable
              rule: '(has(self.encryption) && has(self.encryption.kmsKeyID) ? self.encryption.kmsKeyID
                : "") == (has(oldSelf.encryption) && has(oldSelf.encryption.kmsKeyID)
                ? oldSelf.encryption.kmsKeyID : "")'
            - message: encryption is immutable
              rule: '(has(self.encryption) && has(self.encryption.configHash) ? self.encryption.configHash
                : "") == (has(oldSelf.encryption) && has(oldSelf.encryption.configHash)
                ? oldSelf.encryption.configHash : "")'
            - message: encryption is immutable
              rule: (has(self.encryption) && has(self.encryption.allowConfigMismatch)
                && self.encryption.allowConfigMismatch) == (has(oldSelf.encryption)
                && has(oldSelf.encryption.allowConfigMismatch) && oldSelf.encryption.allowConfigMismatch)
            - message: minAssurance is immutable
              rule: '(has(self.minAssurance) ? self.minAssurance : "Agreed") == (has(oldSelf.minAssurance)
                ? oldSelf.minAssurance : "Agreed")'
            - message: activeDeadlineSeconds is immutable
              rule: '(has(self.activeDeadlineSeconds) ? self.activeDeadlineSeconds
                : -1) == (has(oldSelf.activeDeadlineSeconds) ? oldSelf.activeDeadlineSeconds
                : -1)'
            - message: ttlSecondsAfterFinished is immutable
              rule: '(has(self.ttlSecondsAfterFinished) ? self.ttlSecondsAfterFinished
                : -1) == (has(oldSelf.ttlSecondsAfterFinished) ? oldSelf.ttlSecondsAfterFinished
                : -1)'
          status:
            default:
              observedGeneration: -1
            description: StorageVersionMigrationStatus is the progress and the result
              of a migration.
            properties:
              assurance:
                description: Assurance says how much proof there is for a success.
                enum:
                - Verified
                - Agreed
                - Assumed
                type: string
              assuranceMessage:
                description: AssuranceMessage says what was checked, and what was
                  missing for Verified.
                type: string
              backup:
                description: Backup says where the originals of the objects that lost
                  a value are saved.
                type: string
              blockedBy:
                description: |-
                  BlockedBy says in a word or two why the migration waits, has failed, or has left the CRD's storedVersions untrimmed.
                  It is empty for a wait that ends by itself.
                type: string
              checkpoint:
                description: Checkpoint is where the work carries on from. It is opaque.
                type: string
              completionTime:
                description: CompletionTime is when the migration succeeded or failed.
                format: date-time
                type: string
              conditions:
                description: Conditions are Running, Succeeded and Failed, and for
                  kstatus Ready, Reconciling and Stalled.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              counts:
                description: Counts has the number of objects by outcome.
                properties:
                  current:
                    description: Current objects needed no change. In a dry run, these
                      are the objects whose write would be accepted.
                    format: int64
                    type: integer
                  deleted:
                    description: Deleted objects were gone before their write.
                    format: int64
                    type: integer
                  failed:
                    description: Failed objects may still be stale.
                    format: int64
                    type: integer
                  mutated:
                    description: Mutated objects were changed by admission during
                      the write, or would be.
                    format: int64
                    type: integer
                  pruned:
                    description: Pruned objects lost fields after they were saved,
                      or would.
                    format: int64
                    type: integer
                  relabelled:
                    description: Relabelled objects had managedFields entries moved
                      to the storage version, or would have.
                    format: int64
                    type: integer
                  rewritten:
                    description: Rewritten objects were stored again by this migration.
                    format: int64
                    type: integer
                  superseded:
                    description: Superseded objects were written by someone else since
                      they were listed, or by this migration just before a crash or
                      a lost reply.
                    format: int64
                    type: integer
                  total:
                    description: Total is the number of objects found.
                    format: int64
                    type: integer
                type: object
              estimatedCompletionTime:
                description: EstimatedCompletionTime follows from the rate so far.
                format: date-time
                type: string
              expectedGrowthBytes:
                description: ExpectedGrowthBytes estimates how much etcd grows until
                  it is compacted. It is absent when unknown.
                format: int64
                type: integer
              failures:
                description: Failures has the first 50 objects that could not be written.
                items:
                  description: ObjectReport says something about one object.
                  properties:
                    message:
                      type: string
                    name:
                      type: string
                    namespace:
                      type: string
                    reason:
                      type: string
                  required:
                  - message
                  - reason
                  type: object
                maxItems: 50
                type: array
                x-kubernetes-list-type: atomic
              findings:
                description: Findings has the first 50 objects for each of the reasons
                  Mutated, Pruned, OldVersionInUse and, in a dry run, Relabelled.
                items:
                  description: ObjectReport says something about one object.
                  properties:
                    message:
                      type: string
                    name:
                      type: string
                    namespace:
                      type: string
                    reason:
                      type: string
                  required:
                  - message
                  - reason
                  type: object
                maxItems: 200
                type: array
                x-kubernetes-list-type: atomic
              observedGeneration:
                default: -1
                description: ObservedGeneration is the generation last acted on, and
                  -1 before that.
                format: int64
                type: integer
              phase:
                description: Phase sums up the conditions.
                enum:
                - Pending
                - Running
                - Suspended
                - Succeeded
                - Failed
                type: string
              progress:
                description: Progress is the number of objects done and the total,
                  as "done/total".
                type: string
              pruningUnseen:
                description: PruningUnseen means that a dry run could not see all
                  that a write drops, so that counts.pruned is a lower bound.
                type: boolean
              resourceVersion:
                description: ResourceVersion is that of the first list. Whatever was
                  written after it is in the new form.
                type: string
              serverFingerprint:
                description: ServerFingerprint is opaque. It says which keys and version
                  the API servers were on at the success, and so for how long that
                  holds.
                maxLength: 8192
                type: string
              startTime:
                description: StartTime is when the work began.
                format: date-time
                type: string
              warnings:
                description: Warnings are worth reading, but do not withhold success.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              writeKeyProof:
                description: WriteKeyProof records which key the API servers were
                  seen to write, for kubectl svm verify. It is opaque.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
