# Repeats the standard workloads for four hours, without and with heat, and reports drift.
apiVersion: commval.dev/v1alpha1
kind: CommValidation
metadata:
  name: burn-in
spec:
  profile: burn-in
  duration: 4h
