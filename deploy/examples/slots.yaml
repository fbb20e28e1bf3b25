# For a chart that was installed with mode=slots. With 4 slots to a GPU, this is half of its memory and time.
apiVersion: v1
kind: Pod
metadata:
  name: slots
spec:
  containers:
    - name: main
      image: debian:12-slim
      command: [sleep, infinity]
      resources:
        limits: {aliquot.internal/gpu: 2}
