# What gpu-manager writes as follows, with memory in units of 256Mi:
#
#   metadata:
#     annotations:
#       tencent.com/vcuda-core-limit: "50"
#   ...
#   resources:
#     limits:
#       tencent.com/vcuda-core: 30
#       tencent.com/vcuda-memory: 30
#
# Without the annotation, leave the config out.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: from-gpu-manager
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.aliquot.internal
            capacity:
              requests: {memory: 7680Mi, compute: "30"}
      config:
        - opaque:
            driver: gpu.aliquot.internal
            parameters: {ceiling: 50}
---
apiVersion: v1
kind: Pod
metadata:
  name: from-gpu-manager
spec:
  resourceClaims:
    - {name: gpu, resourceClaimTemplateName: from-gpu-manager}
  containers:
    - name: main
      image: debian:12-slim
      command: [sleep, infinity]
      resources:
        claims: [{name: gpu}]
