{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "svm.metadata" (list . .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "svm.selector" . | nindent 6 }}
  endpoints:
    - port: https
      scheme: https
      interval: {{ .Values.serviceMonitor.interval }}
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      tlsConfig: {{- toYaml .Values.serviceMonitor.tlsConfig | nindent 8 }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "svm.metadata" (list . .Values.prometheusRule.labels) | nindent 2 }}
{{- $groups := (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
{{- with .Values.prometheusRule.maxKeyAgeDays }}
{{- $keyAge := $.Files.Get "files/key-age.yaml" | replace "> 90" (printf "> %d" (int .)) | fromYaml }}
{{- $groups = concat $groups $keyAge.groups }}
{{- end }}
spec: {{- dict "groups" $groups | toYaml | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: svm-controller-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "svm.labels" . | fromYaml) .Values.dashboard.labels | toYaml | nindent 4 }}
data:
  svm-controller.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
