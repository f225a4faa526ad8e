# Checks each GPU's link to its own CPU's memory: PCIe, or C2C on Grace.
apiVersion: commval.dev/v1alpha1
kind: CommValidation
metadata:
  name: host-bandwidth
spec:
  workloads:
    - type: host-bandwidth
