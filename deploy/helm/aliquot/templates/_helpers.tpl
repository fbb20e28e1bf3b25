{{- define "aliquot.name" -}}
{{- if contains "aliquot" .Release.Name }}{{ .Release.Name }}{{ else }}{{ .Release.Name }}-aliquot{{ end }}
{{- end }}

{{- define "aliquot.selector" -}}
app.kubernetes.io/name: aliquot
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "aliquot.labels" -}}
{{ include "aliquot.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "aliquot.metadata" -}}
name: {{ include "aliquot.name" . }}
labels:
  {{- include "aliquot.labels" . | nindent 2 }}
{{- end }}
