# Tests the idle trays of every clique each night, and taints the ones that a failure names.
# Taint needs the chart's nodeActions.enabled.
apiVersion: commval.dev/v1alpha1
kind: CommValidationSchedule
metadata:
  name: nightly
spec:
  schedule: "0 2 * * *"
  timeZone: Europe/Oslo
  onlyIdle: true
  template:
    spec:
      profile: quick
      onFailure:
        action: Taint
