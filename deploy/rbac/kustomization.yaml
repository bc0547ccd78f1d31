# The default permissions: the controller may migrate every resource.
# narrow/ grants named resources only. See docs/reference/permissions.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - base
  - migrate-all.yaml
