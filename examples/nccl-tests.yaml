# Runs stock nccl-tests, one process for each GPU. The image must hold them, built with MPI=1.
apiVersion: commval.dev/v1alpha1
kind: CommValidation
metadata:
  name: nccl-tests
spec:
  image: registry.example.com/commval-workloads-with-tools:1
  workloads:
    - type: command
      name: all-reduce
      command: [all_reduce_perf, -b, 512M, -e, 8G, -f, "2"]
    - type: command
      name: all-to-all
      command: [alltoall_perf, -b, 8G, -e, 8G]
      timeout: 5m
