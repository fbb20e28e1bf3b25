# What HAMi writes as:
#
#   resources:
#     limits:
#       nvidia.com/gpu: 1
#       nvidia.com/gpumem: 3000
#       nvidia.com/gpucores: 30
#
# By default HAMi lets a pod pass its cores on an idle GPU. For GPU_CORE_UTILIZATION_POLICY=force, leave the config out.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: from-hami
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.aliquot.internal
            capacity:
              requests: {memory: 3000Mi, compute: "30"}
      config:
        - opaque:
            driver: gpu.aliquot.internal
            parameters: {ceiling: 100}
---
apiVersion: v1
kind: Pod
metadata:
  name: from-hami
spec:
  resourceClaims:
    - {name: gpu, resourceClaimTemplateName: from-hami}
  containers:
    - name: main
      image: debian:12-slim
      command: [sleep, infinity]
      resources:
        claims: [{name: gpu}]
