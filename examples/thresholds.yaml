# Holds each clique to your own figures.
apiVersion: commval.dev/v1alpha1
kind: CommValidation
metadata:
  name: thresholds
spec:
  workloads:
    - type: mnnvl-memory
    - type: allreduce
      sizes: [1Mi, 8Gi]
      thresholds:
        - {size: 8Gi, minBusBandwidthGBps: 750}
