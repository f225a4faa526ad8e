# A rehearsal on CPUs: it exercises the whole path, and says nothing about the GPUs.
# `make demo` applies it to the lab's two pretend racks.
apiVersion: commval.dev/v1alpha1
kind: CommValidation
metadata:
  name: rehearsal
spec:
  profile: quick
  backend: cpu
  target:
    rackLabel: lab.commval.dev/rack  # on your cluster, the label that names racks
