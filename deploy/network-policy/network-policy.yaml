apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: svm-controller
  namespace: svm-system
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: svm-controller
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - port: https
      from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
  # The API servers, whose addresses differ in every cluster, and DNS.
  egress:
    - ports:
        - port: 443
        - port: 6443
        - port: 53
        - {port: 53, protocol: UDP}
