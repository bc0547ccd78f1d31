{{- if .Values.rbac.create }}
{{- range include "svm.objects" (list . "rbac.yaml") | fromJsonArray }}
{{- range .subjects }}
{{- $_ := set . "name" $.Values.serviceAccount.name }}
{{- end }}
{{- if and .rules (eq .metadata.name "svm-controller-migrate") $.Values.rbac.migrate }}
{{- $rules := list }}
{{- range $.Values.rbac.migrate }}
{{- $rules = append $rules (merge (dict "verbs" (list "get" "list" "patch")) .) }}
{{- end }}
{{- $_ := set . "rules" $rules }}
{{- end }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
