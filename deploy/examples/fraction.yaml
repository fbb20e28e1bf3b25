# 10Gi of one GPU, and 30% of its time: never more, and never less while the pod has work.
# Any image will do. Each pod that names the template gets a share of its own.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: fraction
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.aliquot.internal
            capacity:
              requests: {memory: 10Gi, compute: "30"}
---
apiVersion: v1
kind: Pod
metadata:
  name: fraction
spec:
  resourceClaims:
    - {name: gpu, resourceClaimTemplateName: fraction}
  containers:
    - name: main
      image: debian:12-slim
      command: [sleep, infinity]
      resources:
        claims: [{name: gpu}]
