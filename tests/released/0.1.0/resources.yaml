apiVersion: commval.dev/v1alpha1
kind: CommValidation
metadata:
  name: across-racks
spec:
  profile: standard
  backend: cuda
  suspend: false
  target:
    nodeSelector:
      matchLabels:
        nvidia.com/gpu.product: NVIDIA-GB200
      matchExpressions: []
    groupBy: all
    partitions: 1
    includeCordoned: false
    onlyIdle: false
    minNodes: 2
  workloads:
  - type: allreduce
    sizes:
    - 1048576
    - 1073741824
    collectives:
    - allreduce
    - alltoall
  timeouts:
    scheduling: 30m
    run: 15m
    stall: 1m
    fabric: 3m
  maxParallelGroups: 16
  onFailure:
    action: None
    maxNodesPerGroup: 2
  requireBaseline: false
  baselines: []
  handleType: auto
  imagePullSecrets: []
  tolerations: []
  env: []
  resources:
    requests: {}
    limits:
      rdma/ib: 4
  volumes: []
  volumeMounts: []
  podLabels: {}
  podAnnotations: {}
---
apiVersion: commval.dev/v1alpha1
kind: CommValidation
metadata:
  name: after-repair
spec:
  profile: standard
  backend: cuda
  suspend: false
  target:
    nodeNames:
    - tray-07
    groupBy: clique
    partitions: 1
    withPeers: 3
    includeCordoned: false
    onlyIdle: false
    minNodes: 2
  timeouts:
    scheduling: 30m
    run: 15m
    stall: 1m
    fabric: 3m
  maxParallelGroups: 16
  onFailure:
    action: None
    maxNodesPerGroup: 2
  requireBaseline: false
  baselines: []
  handleType: auto
  imagePullSecrets: []
  tolerations: []
  env: []
  volumes: []
  volumeMounts: []
  podLabels: {}
  podAnnotations: {}
---
apiVersion: commval.dev/v1alpha1
kind: CommValidationSchedule
metadata:
  name: nightly
spec:
  schedule: 0 2 * * *
  timeZone: Europe/Oslo
  template:
    spec:
      profile: quick
      backend: cuda
      suspend: false
      target:
        groupBy: clique
        partitions: 1
        includeCordoned: false
        onlyIdle: false
        minNodes: 2
      timeouts:
        scheduling: 30m
        run: 15m
        stall: 1m
        fabric: 3m
      maxParallelGroups: 16
      onFailure:
        action: Taint
        maxNodesPerGroup: 2
      requireBaseline: false
      baselines: []
      handleType: auto
      imagePullSecrets: []
      tolerations: []
      env: []
      volumes: []
      volumeMounts: []
      podLabels: {}
      podAnnotations: {}
  suspend: false
  successfulHistoryLimit: 3
  failedHistoryLimit: 3
  onlyIdle: true
  minNodes: 2
---
apiVersion: commval.dev/v1alpha1
kind: CommValidation
metadata:
  name: thresholds
spec:
  profile: standard
  backend: cuda
  suspend: false
  target:
    groupBy: clique
    partitions: 1
    includeCordoned: false
    onlyIdle: false
    minNodes: 2
  workloads:
  - type: mnnvl-memory
  - type: allreduce
    sizes:
    - 1048576
    - 8589934592
    thresholds:
    - size: 8589934592
      minBusBandwidthGBps: 750.0
  timeouts:
    scheduling: 30m
    run: 15m
    stall: 1m
    fabric: 3m
  maxParallelGroups: 16
  onFailure:
    action: None
    maxNodesPerGroup: 2
  requireBaseline: false
  baselines: []
  handleType: auto
  imagePullSecrets: []
  tolerations: []
  env: []
  volumes: []
  volumeMounts: []
  podLabels: {}
  podAnnotations: {}
