# Runs the standard workloads, and then again beside checked matrix products that heat the GPUs.
apiVersion: commval.dev/v1alpha1
kind: CommValidation
metadata:
  name: heat
spec:
  heat: true
