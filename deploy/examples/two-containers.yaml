# Two containers in one share: together they have 8Gi and 50%.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: two-containers
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.aliquot.internal
            capacity:
              requests: {memory: 8Gi, compute: "50"}
---
apiVersion: v1
kind: Pod
metadata:
  name: two-containers
spec:
  resourceClaims:
    - {name: gpu, resourceClaimTemplateName: two-containers}
  containers:
    - name: model
      image: debian:12-slim
      command: [sleep, infinity]
      resources:
        claims: [{name: gpu}]
    - name: preprocessing
      image: debian:12-slim
      command: [sleep, infinity]
      resources:
        claims: [{name: gpu}]
