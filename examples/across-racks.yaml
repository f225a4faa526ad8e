# Runs NCCL over the network between all GB200 racks.
# The workers get the NICs that the nodes offer: see docs/tasks/network.md.
apiVersion: commval.dev/v1alpha1
kind: CommValidation
metadata:
  name: across-racks
spec:
  target:
    nodeSelector:
      matchLabels:
        nvidia.com/gpu.product: NVIDIA-GB200
    groupBy: all
  workloads:
    - type: allreduce
      collectives: [allreduce, alltoall]
      sizes: [1Mi, 1Gi]
