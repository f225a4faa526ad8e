# Reads NVML on every GPU every ten minutes, also under jobs. It needs the chart's passive.enabled.
apiVersion: commval.dev/v1alpha1
kind: CommValidationSchedule
metadata:
  name: passive
spec:
  schedule: "*/10 * * * *"
  template:
    spec:
      profile: passive
