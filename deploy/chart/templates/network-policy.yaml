{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "svm.metadata" (list . dict) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "svm.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - port: https
      from: {{- toYaml .Values.networkPolicy.metricsFrom | nindent 8 }}
  egress: {{- toYaml .Values.networkPolicy.egress | nindent 4 }}
{{- end }}
