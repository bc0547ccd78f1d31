# The whole controller. Point it at your registry with an overlay: see docs/reference/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../crd
  - ../rbac
  - flow-control.yaml
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml
