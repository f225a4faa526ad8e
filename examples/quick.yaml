# Every workload with few cases, on every NVLink clique.
apiVersion: commval.dev/v1alpha1
kind: CommValidation
metadata:
  name: quick
spec:
  profile: quick
