# Accepts new GB200 racks. Each needs all 18 trays, and must reach the shipped baselines and floors.
apiVersion: commval.dev/v1alpha1
kind: CommValidation
metadata:
  name: acceptance
spec:
  profile: standard
  target:
    nodeSelector:
      matchLabels:
        nvidia.com/gpu.product: NVIDIA-GB200
    expectedNodes: 18
