# A rehearsal on CPUs: it exercises the whole path, and says nothing about the GPUs.
# As it is, it fits the two pretend racks of `make lab`.
apiVersion: commval.dev/v1alpha1
kind: CommValidation
metadata:
  name: rehearsal
spec:
  profile: quick
  backend: cpu
  target:
    rackLabel: lab.commval.dev/rack  # on your cluster, the label that names racks
