# Tests the NVLink inside each HGX node.
apiVersion: commval.dev/v1alpha1
kind: CommValidation
metadata:
  name: hgx-nodes
spec:
  target:
    nodeSelector:
      matchLabels:
        nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3  # kubectl get nodes -L nvidia.com/gpu.product
    groupBy: node
