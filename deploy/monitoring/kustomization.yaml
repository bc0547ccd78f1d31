# Needs the Prometheus Operator's CRDs. See docs/reference/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: svm-system
resources:
  - service-monitor.yaml
  - prometheus-rule.yaml
configMapGenerator:
  - name: svm-controller-dashboard
    files: [svm-controller.json=dashboard.json]
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1"}
