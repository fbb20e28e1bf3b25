{{- if and (eq .Values.mode "dra") .Values.admissionPolicy (semverCompare "<1.35.0-0" .Capabilities.KubeVersion.Version) }}
# One request for several shared devices crashes the scheduler of Kubernetes 1.34, for the whole cluster.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "aliquot.name" . }}-claims
  labels:
    {{- include "aliquot.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [resourceclaims, resourceclaimtemplates]
  variables:
    - name: spec
      expression: 'request.kind.kind == "ResourceClaim" ? dyn(object).spec : dyn(object).spec.spec'
    - name: requests
      expression: variables.spec.?devices.?requests.orValue(dyn(null))
  validations:
    - expression: >-
        variables.requests == null || variables.requests.all(each,
          (has(each.exactly) ? [each.exactly] : each.?firstAvailable.orValue([])).all(wish,
            wish.?deviceClassName.orValue("") != "gpu.aliquot.internal" ||
            wish.?allocationMode.orValue("") != "All" && wish.?count.orValue(1) <= 1))
      message: >-
        write one request for each GPU of gpu.aliquot.internal: a count above 1, or allocationMode All,
        crashes the scheduler of Kubernetes 1.34
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "aliquot.name" . }}-claims
  labels:
    {{- include "aliquot.labels" . | nindent 4 }}
spec:
  policyName: {{ include "aliquot.name" . }}-claims
  validationActions: [Deny]
{{- end }}
