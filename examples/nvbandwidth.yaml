# Runs stock nvbandwidth between all GPUs of a rack. The image must hold it, built with MULTINODE=1.
apiVersion: commval.dev/v1alpha1
kind: CommValidation
metadata:
  name: nvbandwidth
spec:
  image: registry.example.com/commval-workloads-with-tools:1
  workloads:
    - type: command
      name: nvbandwidth
      command: [nvbandwidth, -t, multinode_device_to_device_memcpy_read_ce]
      timeout: 30m
