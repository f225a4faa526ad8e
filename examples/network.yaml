# Tests each GPU's own NIC against those of the same rail on the rack's other nodes.
# With `target: {groupBy: all}` it also crosses the switches between racks.
apiVersion: commval.dev/v1alpha1
kind: CommValidation
metadata:
  name: network
spec:
  workloads:
    - type: network-bandwidth
