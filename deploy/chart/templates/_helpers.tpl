{{/* Names do not follow the release: a second release would elect a second leader, so Helm must refuse it. */}}

{{- define "svm.selector" -}}
app.kubernetes.io/name: svm-controller
{{- end }}

{{- define "svm.labels" -}}
{{- $own := dict
  "app.kubernetes.io/instance" .Release.Name
  "app.kubernetes.io/managed-by" .Release.Service
  "app.kubernetes.io/version" (.Chart.AppVersion | replace "+" "_" | trunc 63) }}
{{- merge (include "svm.selector" . | fromYaml) $own .Values.commonLabels | toYaml }}
{{- end }}

{{/* The metadata of a namespaced object. Takes the root context and extra labels. */}}
{{- define "svm.metadata" -}}
{{- $root := first . -}}
name: svm-controller
namespace: {{ $root.Release.Namespace | quote }}
labels: {{- merge (include "svm.labels" $root | fromYaml) (last .) | toYaml | nindent 2 }}
{{- end }}

{{- define "svm.image" -}}
{{- with .Values.image }}
{{- list (trimSuffix "/" .registry) .repository | compact | join "/" }}:{{ .tag | default $.Chart.AppVersion }}
{{- with .digest }}@{{ . }}{{ end }}
{{- end }}
{{- end }}

{{/* The objects of a file under files/, labelled and moved to the release's namespace. Takes the root context and a name. */}}
{{- define "svm.objects" -}}
{{- $root := first . }}
{{- $text := printf "files/%s" (last .) | $root.Files.Get | replace "svm-system" (quote $root.Release.Namespace) }}
{{- $objects := list }}
{{- range splitList "\n---\n" $text }}
{{- with fromYaml . }}
{{- $_ := merge .metadata (dict "labels" (include "svm.labels" $root | fromYaml)) }}
{{- $objects = append $objects . }}
{{- end }}
{{- end }}
{{- toJson $objects }}
{{- end }}
