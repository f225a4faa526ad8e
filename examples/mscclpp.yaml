# Runs MSCCL++'s packet allreduce under commval's checks, and then its own benchmark, which checks
# its results too and may sum in the switch (zero-copy NVLS).
apiVersion: commval.dev/v1alpha1
kind: CommValidation
metadata:
  name: mscclpp
spec:
  image: registry.example.com/mscclpp-with-commval:1
  workloads:
    - {type: custom-allreduce, library: mscclpp}
    - type: command
      name: zero-copy
      launch: perNode
      command: [mpirun, -np, "4", python3, -m, mscclpp_benchmark.bench_collective, --symmetric-memory]
