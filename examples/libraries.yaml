# Runs FlashInfer and SGLang themselves, from an image of the Dockerfile's `layered` target.
apiVersion: commval.dev/v1alpha1
kind: CommValidation
metadata:
  name: libraries
spec:
  image: registry.example.com/sglang-with-commval:1
  # Without a cache in the image, each worker first compiles for several minutes.
  timeouts: {run: 1h}
  workloads:
    - {type: mnnvl-memory, library: flashinfer}
    - {type: moe-alltoall, library: flashinfer}
    - {type: custom-allreduce, library: flashinfer}
    - {type: custom-allreduce, library: sglang}
