apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "aliquot.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace }}
{{- if eq .Values.mode "dra" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "aliquot.metadata" . | nindent 2 }}
rules:
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, create, update, delete]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
  # A node owns its slices, by its UID.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "aliquot.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "aliquot.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "aliquot.name" . }}
    namespace: {{ .Release.Namespace }}
---
# Events about nodes are kept in the default namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "aliquot.metadata" . | nindent 2 }}
  namespace: default
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "aliquot.metadata" . | nindent 2 }}
  namespace: default
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "aliquot.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "aliquot.name" . }}
    namespace: {{ .Release.Namespace }}
{{- end }}
