# Runs NCCL over the network between all GB200 racks.
# Use your cluster's RDMA resource name. RDMA needs unlimited locked memory: see docs/tasks/validate.md.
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
  resources:
    limits:
      rdma/ib: 4
