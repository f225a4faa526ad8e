apiVersion: v2
name: commval
description: Validates GPU interconnects and names the part to pull.
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.30.0-0"
keywords: [gpu, nvlink, nccl, validation]
