# Runs TokenSpeed's own test of its CommManager on four GPUs of each node. The image must hold
# pytest and a checkout of TokenSpeed.
apiVersion: commval.dev/v1alpha1
kind: CommValidation
metadata:
  name: tokenspeed
spec:
  image: registry.example.com/tokenspeed-with-commval:1
  workloads:
    - type: tp-cycle
    - type: command
      name: comm-manager
      launch: perNode
      command:
        - python3
        - -m
        - pytest
        - -q
        - /opt/tokenspeed/test/runtime/distributed/test_comm_manager.py
        - -k
        - test_comm_cycle and ws4
