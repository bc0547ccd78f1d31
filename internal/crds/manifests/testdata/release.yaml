---
# Source: chart/templates/empty.yaml
---
# Source: chart/templates/account.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: operator
--- # Source: chart/crds/widgets.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: widgets.example.com
spec:
  group: example.com
  names: {plural: widgets, kind: Widget}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: false
      schema: &schema
        openAPIV3Schema:
          type: object
          description: |
            Größe, and a rule:
            ---
          properties:
            spec:
              type: object
              properties:
                size: {type: integer, maximum: 10}
    - name: v2
      served: yes
      storage: true
      schema: *schema
