# Tests a repaired tray with three idle clique-mates. A pass lifts its quarantine.
apiVersion: commval.dev/v1alpha1
kind: CommValidation
metadata:
  name: after-repair
spec:
  target:
    nodeNames: [tray-07]
    withPeers: 3
