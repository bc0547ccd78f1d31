{{- if .Values.guard.enabled }}
{{- range include "svm.objects" (list . "guard.yaml") | fromJsonArray }}
{{- if and (eq (.spec.policyName | default "") "svm-guard-deletion") $.Values.guard.deletionSelector }}
{{- $_ := set .spec "matchResources" (dict "objectSelector" $.Values.guard.deletionSelector) }}
{{- end }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
