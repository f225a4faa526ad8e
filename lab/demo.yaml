# The quick profile's workloads, with a token threshold. A node is fit only if its speed was
# judged, and no built-in figure judges a CPU.
apiVersion: commval.dev/v1alpha1
kind: CommValidation
metadata:
  name: rehearsal
spec:
  profile: quick
  backend: cpu
  onFailure:
    action: Taint
  workloads:
    - type: mnnvl-memory
    - type: mnnvl-bandwidth
      sizes: [2Mi]
      thresholds:
        - {size: 2Mi, minBusBandwidthGBps: 0.001}
    - type: moe-alltoall
    - type: nvls-allreduce
    - type: custom-allreduce
    - type: allreduce
    - type: tp-cycle
