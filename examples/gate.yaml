# Keeps jobs off a GPU node that joins, reboots, or gets a new driver or GPUs, until it has passed.
# Holding needs the chart's nodeActions.enabled. See docs/tasks/gate.md.
apiVersion: commval.dev/v1alpha1
kind: CommValidationGate
metadata:
  name: gate
spec:
  template:
    spec:
      profile: quick
      onFailure:
        action: Taint
