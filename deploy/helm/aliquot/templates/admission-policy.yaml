{{- if and (eq .Values.mode "dra") .Values.admissionPolicy }}
# RBAC cannot tell one node's slices from another's. The token of a pod names its node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "aliquot.metadata" . | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE, DELETE]
        resources: [resourceslices]
  matchConditions:
    - name: is-the-plugin
      expression: >-
        request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ include "aliquot.name" . }}"
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
    # An update can change neither a slice's node nor its driver.
    - name: slice
      expression: 'request.operation == "DELETE" ? oldObject.spec : object.spec'
  validations:
    - expression: variables.node != "" && variables.slice.?nodeName.orValue("") == variables.node
      message: Aliquot's plugin may change only the slices of the node that it runs on
      reason: Forbidden
    - expression: variables.slice.driver == "gpu.aliquot.internal"
      message: Aliquot's plugin may change only the slices of gpu.aliquot.internal
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "aliquot.metadata" . | nindent 2 }}
spec:
  policyName: {{ include "aliquot.name" . }}
  validationActions: [Deny]
{{- end }}
