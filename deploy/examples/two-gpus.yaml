# One share over two GPUs. Write a request for each: `count: 2` crashes the scheduler of Kubernetes 1.34.
# Without the constraint, both requests may get the same GPU, where they add up.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: two-gpus
spec:
  spec:
    devices:
      requests:
        - name: first
          exactly:
            deviceClassName: gpu.aliquot.internal
            capacity:
              requests: {memory: 20Gi, compute: "40"}
        - name: second
          exactly:
            deviceClassName: gpu.aliquot.internal
            capacity:
              requests: {memory: 10Gi, compute: "40"}
      constraints:
        - distinctAttribute: gpu.aliquot.internal/uuid
---
apiVersion: v1
kind: Pod
metadata:
  name: two-gpus
spec:
  resourceClaims:
    - {name: gpu, resourceClaimTemplateName: two-gpus}
  containers:
    - name: main
      image: debian:12-slim
      command: [sleep, infinity]
      resources:
        claims: [{name: gpu}]
