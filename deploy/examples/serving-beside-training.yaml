# Serving goes first whenever it has work. Training takes what is left, and never under 20%.
# The scheduler puts each where it fits. The selectors, and a podAffinity in a larger cluster, make them neighbours.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: serving
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.aliquot.internal
            selectors:
              - cel: {expression: 'device.attributes["gpu.aliquot.internal"].index == 0'}
            capacity:
              requests: {memory: 16Gi, compute: "40"}
      config:
        - opaque:
            driver: gpu.aliquot.internal
            parameters: {ceiling: 100, priority: high}
---
apiVersion: v1
kind: Pod
metadata:
  name: serving
spec:
  resourceClaims:
    - {name: gpu, resourceClaimTemplateName: serving}
  containers:
    - name: main
      image: debian:12-slim
      command: [sleep, infinity]
      resources:
        claims: [{name: gpu}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: training
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.aliquot.internal
            selectors:
              - cel: {expression: 'device.attributes["gpu.aliquot.internal"].index == 0'}
            capacity:
              requests: {memory: 48Gi, compute: "20"}
      config:
        - opaque:
            driver: gpu.aliquot.internal
            parameters: {ceiling: 100, priority: low}
---
apiVersion: v1
kind: Pod
metadata:
  name: training
spec:
  resourceClaims:
    - {name: gpu, resourceClaimTemplateName: training}
  containers:
    - name: main
      image: debian:12-slim
      command: [sleep, infinity]
      resources:
        claims: [{name: gpu}]
