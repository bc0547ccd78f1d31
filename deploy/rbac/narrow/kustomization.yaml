# The controller may migrate only the resources that migrate-named.yaml lists.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - migrate-named.yaml
