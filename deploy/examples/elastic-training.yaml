# Training that is sure of 20% of a GPU's time, and takes up to 80% when others leave it idle.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: elastic-training
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.aliquot.internal
            capacity:
              requests: {memory: 24Gi, compute: "20"}
      config:
        - opaque:
            driver: gpu.aliquot.internal
            parameters: {ceiling: 80}
---
apiVersion: v1
kind: Pod
metadata:
  name: elastic-training
spec:
  resourceClaims:
    - {name: gpu, resourceClaimTemplateName: elastic-training}
  containers:
    - name: main
      image: debian:12-slim
      command: [sleep, infinity]
      resources:
        claims: [{name: gpu}]
