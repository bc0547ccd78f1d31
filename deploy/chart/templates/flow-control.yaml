{{- if .Values.flowControl.enabled }}
{{- range include "svm.objects" (list . "flow-control.yaml") | fromJsonArray }}
{{- with .spec.limited }}
{{- $_ := set . "nominalConcurrencyShares" $.Values.flowControl.nominalConcurrencyShares }}
{{- end }}
{{- range .spec.rules }}
{{- range .subjects }}
{{- $_ := set .serviceAccount "name" $.Values.serviceAccount.name }}
{{- end }}
{{- end }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
