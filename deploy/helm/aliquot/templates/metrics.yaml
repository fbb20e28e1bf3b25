{{- if or .Values.metrics.service .Values.metrics.serviceMonitor.enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "aliquot.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace }}
spec:
  # Each node has figures of its own, so there is nothing to balance.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "aliquot.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .Values.metrics.port }}, targetPort: metrics}
{{- end }}
{{- if .Values.metrics.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "aliquot.name" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- merge (include "aliquot.labels" . | fromYaml) .Values.metrics.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  # The job is then `aliquot`, as the alerts expect.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "aliquot.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .Values.metrics.serviceMonitor.interval }}
      # A share's `namespace` and `pod` are its owner's, not the plugin's.
      honorLabels: true
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance}
{{- end }}
