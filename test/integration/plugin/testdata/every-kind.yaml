# One object of each built-in kind, but for those that the API server creates by itself.
apiVersion: v1
kind: Namespace
metadata: {name: kinds}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: sample, namespace: kinds}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: sample, namespace: kinds}
data: {a: b}
immutable: true
---
apiVersion: v1
kind: Secret
metadata: {name: sample, namespace: kinds}
stringData: {a: b}
---
apiVersion: v1
kind: Pod
metadata: {name: sample, namespace: kinds}
spec: {serviceAccountName: sample, containers: [{name: c, image: app}]}
---
apiVersion: v1
kind: PodTemplate
metadata: {name: sample, namespace: kinds}
template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: app}]}}
---
apiVersion: v1
kind: ReplicationController
metadata: {name: sample, namespace: kinds}
spec: {template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: app}]}}}
---
apiVersion: v1
kind: Service
metadata: {name: sample, namespace: kinds}
spec: {type: NodePort, ports: [{port: 80}]}
---
apiVersion: v1
kind: Endpoints
metadata: {name: sample, namespace: kinds}
subsets: [{addresses: [{ip: 192.0.2.2}, {ip: 192.0.2.1}], ports: [{port: 80}]}]
---
apiVersion: v1
kind: Event
metadata: {name: sample, namespace: kinds}
involvedObject: {kind: Pod, namespace: kinds, name: sample}
reason: Sample
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: sample, namespace: kinds}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: v1
kind: LimitRange
metadata: {name: sample, namespace: kinds}
spec: {limits: [{type: PersistentVolumeClaim, max: {storage: 2Gi}}]}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: sample, namespace: kinds}
spec: {hard: {count/things.example.com: "9"}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: sample, namespace: kinds}
spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: app}]}}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: sample, namespace: kinds}
spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: app}]}}}
---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: sample, namespace: kinds}
spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: app}]}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: sample, namespace: kinds}
spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: app}]}}}
---
apiVersion: apps/v1
kind: ControllerRevision
metadata: {name: sample, namespace: kinds}
revision: 1
data: {b: 1, a: 2}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: sample, namespace: kinds}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: sample}
  maxReplicas: 3
  metrics:
    - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}
    - {type: Resource, resource: {name: memory, target: {type: AverageValue, averageValue: 1Gi}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: sample, namespace: kinds}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: app}]}}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: sample, namespace: kinds}
spec: {schedule: "@daily", jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: app}]}}}}}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: sample, namespace: kinds}
spec: {holderIdentity: a}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: sample, namespace: kinds}
addressType: IPv4
endpoints: [{addresses: [192.0.2.1]}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: sample, namespace: kinds}
spec: {defaultBackend: {service: {name: sample, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: sample, namespace: kinds}
spec: {podSelector: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: sample, namespace: kinds}
spec: {minAvailable: 1, selector: {}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: sample, namespace: kinds}
rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: sample, namespace: kinds}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sample}
subjects: [{kind: User, name: sample}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: sample, namespace: kinds}
spec: {devices: {requests: [{name: a, exactly: {deviceClassName: sample}}]}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: sample, namespace: kinds}
spec: {spec: {devices: {requests: [{name: a, exactly: {deviceClassName: sample}}]}}}
---
apiVersion: storage.k8s.io/v1
kind: CSIStorageCapacity
metadata: {name: sample, namespace: kinds}
storageClassName: sample
---
apiVersion: v1
kind: Node
metadata: {name: sample}
spec: {unschedulable: true}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: sample}
spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /data}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: sample}
webhooks: [{name: a.example.com, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {service: {namespace: kinds, name: sample}}}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: sample}
webhooks: [{name: a.example.com, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {service: {namespace: kinds, name: sample}}}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: sample}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [example.org], apiVersions: [v1], operations: [CREATE], resources: [things]}]}
  validations: [{expression: "true"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: sample}
spec: {policyName: sample, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata: {name: sample}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [example.org], apiVersions: [v1], operations: [CREATE], resources: [things]}]}
  reinvocationPolicy: Never
  mutations: [{patchType: JSONPatch, jsonPatch: {expression: '[JSONPatch{op: "remove", path: "/spec"}]'}}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata: {name: sample}
spec: {policyName: sample}
---
apiVersion: storagemigration.k8s.io/v1
kind: StorageVersionMigration
metadata: {name: sample}
spec: {resource: {group: "", resource: secrets}}
---
apiVersion: certificates.k8s.io/v1
kind: CertificateSigningRequest
metadata: {name: sample}
spec:
  signerName: example.com/sample
  usages: [client auth]
  request: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlHUU1FUUNBUUF3RVRFUE1BMEdBMVVFQXd3R2MyRnRjR3hsTUNvd0JRWURLMlZ3QXlFQVN5eUIxQ09EUmZXaApHcERxc2l0djRHb0RodWtkRy9LTldhTzRXeWlwOWNLZ0FEQUZCZ01yWlhBRFFRQ0k3Q1h2TjhxdDVzWCtGQVR0CklId3kxMnZUYzNMN3d1RGlYZGI1NjFHNEFVU25GOXI2dFNIVjI2TnpBKzRrUEpjUzZkWHA4MGtTYXZmMFdPWEcKdXRrTQotLS0tLUVORCBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0K
---
apiVersion: certificates.k8s.io/v1
kind: ClusterTrustBundle
metadata: {name: sample}
spec:
  trustBundle: |
    -----BEGIN CERTIFICATE-----
    MIIBODCB66ADAgECAhQ9IFMoSc7qQa+5ML3JeW2ESmbjZzAFBgMrZXAwETEPMA0G
    A1UEAwwGc2FtcGxlMCAXDTI2MTIyNjA5NTMxNVoYDzIxMjYxMjAyMDk1MzE1WjAR
    MQ8wDQYDVQQDDAZzYW1wbGUwKjAFBgMrZXADIQDowSgw13kRjqgfuuPnFquJ2Y+b
    Qds8rWx+Xlu7+WKx2qNTMFEwHQYDVR0OBBYEFMUb1Sx3HuNmdKYgLU8C4MIccX3S
    MB8GA1UdIwQYMBaAFMUb1Sx3HuNmdKYgLU8C4MIccX3SMA8GA1UdEwEB/wQFMAMB
    Af8wBQYDK2VwA0EAbni/06lhaMvdP+E3G9Cv7fJKvEevJvwESzVIemuiWVolzYV3
    SYvorhvLD72Crqp+Jv3A2JiIoczgjSKX9vBpBg==
    -----END CERTIFICATE-----
---
apiVersion: certificates.k8s.io/v1
kind: PodCertificateRequest
metadata: {name: sample, namespace: kinds}
spec:
  signerName: example.com/sample
  podName: sample
  podUID: a
  serviceAccountName: sample
  serviceAccountUID: b
  nodeName: sample
  nodeUID: c
  stubPKCS10Request: MIGQMEQCAQAwETEPMA0GA1UEAwwGc2FtcGxlMCowBQYDK2VwAyEA6MEoMNd5EY6oH7rj5xaridmPm0HbPK1sfl5bu/lisdqgADAFBgMrZXADQQAQGpM0z3lUGRqnG1vHepZ9PqiK1owRlG+kSvOCsZzRKr2PymkHGxykFhHQr8SAs5g+SxbtgVlkg9C1KjB67TkH
---
apiVersion: resource.k8s.io/v1
kind: DeviceTaintRule
metadata: {name: sample}
spec: {taint: {key: example.com/sample, effect: NoSchedule}}
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata: {name: sample}
spec: {controller: example.com/sample}
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: sample}
handler: sample
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: sample}
rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: sample}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sample}
subjects: [{kind: User, name: sample}]
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: sample}
spec: {}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: sample}
spec: {driver: example.com, nodeName: sample, pool: {name: a, resourceSliceCount: 1}}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: sample}
value: 1
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: sample}
spec: {}
---
apiVersion: storage.k8s.io/v1
kind: CSINode
metadata: {name: sample}
spec: {drivers: [{name: sample, nodeID: a}]}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: sample}
provisioner: example.com/sample
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttachment
metadata: {name: sample}
spec: {attacher: sample, nodeName: sample, source: {persistentVolumeName: sample}}
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttributesClass
metadata: {name: sample}
driverName: sample
parameters: {a: b}
