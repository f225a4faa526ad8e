# Runs DCGM's diagnostics on each node. The image must hold DCGM. dcgmi needs a host engine, so
# this asks for a shell to start one in the pod; commval itself never uses one.
apiVersion: commval.dev/v1alpha1
kind: CommValidation
metadata:
  name: dcgmi
spec:
  image: registry.example.com/commval-workloads-with-tools:1
  workloads:
    - type: command
      name: dcgmi-diag
      command: [sh, -c, nv-hostengine --pid /tmp/hostengine.pid -f /tmp/hostengine.log && dcgmi diag -r 2]
      launch: perNode
      timeout: 20m
