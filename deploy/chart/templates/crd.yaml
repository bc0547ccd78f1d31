{{- if .Values.crds.install }}
{{- range include "svm.objects" (list . "crd.yaml") | fromJsonArray }}
{{- if $.Values.crds.keep }}
{{- $_ := merge .metadata (dict "annotations" (dict "helm.sh/resource-policy" "keep")) }}
{{- end }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
