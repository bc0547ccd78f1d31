# The controller's identity, and what it needs whichever resources it migrates.
# A ClusterRole named svm-controller-migrate must be added: see the parent folder.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - service-account.yaml
  - cluster-role.yaml
  - role.yaml
  - kube-system-role.yaml
  - bindings.yaml
