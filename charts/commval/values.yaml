# Namespaces in which validations run. They must exist. Empty means the release's own.
# Whoever may create a validation in one of them may run pods there.
watchNamespaces: []

operator:
  # Required: the Dockerfile's `operator` target, as REGISTRY/NAME:TAG or REGISTRY/NAME@DIGEST.
  image: ""
  imagePullPolicy: IfNotPresent
  # As in a pod: [{name: my-secret}]
  imagePullSecrets: []
  # "::" on an IPv6 cluster.
  bindAddress: 0.0.0.0
  metricsPort: 8080
  healthPort: 8081
  logLevel: info
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  podLabels: {}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  extraEnv: []

workloads:
  # Required: the Dockerfile's `workloads` target. A validation's spec.image replaces it.
  image: ""
  imagePullPolicy: IfNotPresent
  # As in a pod. The Secrets must exist in each watched namespace.
  imagePullSecrets: []

# For every validation that does not give its own, so that a rack keeps one name.
defaults:
  # The node label that names racks.
  rackLabel: ""
  # The trays in a rack, for validations of whole racks. 0 means 18 for GB200 and GB300.
  expectedNodes: 0
  # Added to each validation's own.
  tolerations: []
  runtimeClassName: ""
  # As a validation's network: {preset: auto, privileged: false}
  network: {}
  # As a validation's podOverlay, which is laid over it: {all: {spec: {serviceAccountName: tests}}}
  podOverlay: {}

# No pod names its UID, so that the cluster can assign one. It is on by itself on OpenShift.
usersAreAssigned: false

nodeActions:
  # Lets spec.onFailure label, taint and cordon nodes, lets gates hold them, and sets their
  # CommvalValidated condition. Only this grants the right to patch them.
  enabled: false
  # The most nodes in quarantine at once, across the fleet.
  maxQuarantinedNodes: 10
  # The most nodes that gates hold at once. The others are still tested when they are idle.
  maxHeldNodes: 144
  # The most racks that are held whole at once, for a failure that names no tray.
  maxHeldRacks: 2
  # The hold's taint. For an autoscaler that goes by a prefix, give PREFIX/commval-unvalidated.
  holdTaintKey: commval.dev/unvalidated
  # For a node while it is held, such as {karpenter.sh/do-not-disrupt: "true"}.
  holdAnnotations: {}

# See docs/tasks/passive.md.
passive:
  # Lets profile: passive read NVML on GPUs that other pods hold. Only this grants the right to
  # create and delete pods.
  enabled: false
  # NVIDIA's runtime, which gives the reader every GPU. Empty where there is no such class.
  runtimeClassName: nvidia
  # Parts of a pod template, for clusters that give GPUs in another way. The container is `reader`.
  podOverlay: {}

# For test clusters only: cpu runs and drills count as real, so they touch nodes and raise alerts.
trustRehearsals: false

# Needs the Prometheus Operator's CRDs, as does prometheusRule.
serviceMonitor:
  enabled: false
  # What your Prometheus selects by, such as {release: kube-prometheus-stack}.
  labels: {}
  interval: 60s

# See docs/tasks/monitor.md.
prometheusRule:
  enabled: false
  labels: {}
  # Added to every alert, for routing.
  alertLabels: {}
  # Where your team reads docs/tasks/alerts.md. Each alert then links to its entry.
  runbookUrl: ""
  rackFailed:
    severity: critical
  rackInconclusive:
    severity: warning
    for: 15m
  rackNotValidated:
    severity: warning
    afterHours: 72
    for: 15m
  nodeNeverTested:
    severity: warning
    after: 72h
  gateWaiting:
    severity: warning
    # A node has waited this long, or this many validations have not released it.
    afterMinutes: 120
    afterAttempts: 3
  gateNotReady:
    severity: warning
    for: 15m
  bandwidthDrifting:
    severity: warning
    # Below the median of this much history, by this much.
    # kube-prometheus-stack keeps 10 days. More needs a longer retention.
    history: 10d
    dropPercent: 4
    # How often the history is recorded and read.
    interval: 10m
    for: 30m
  linkErrorsGrowing:
    severity: warning
  operatorDown:
    severity: warning
    # An operator that has not read the cluster for this long counts as down.
    stalledSeconds: 300
    for: 10m
  operatorRefused:
    severity: warning
    for: 15m

# One ConfigMap for each dashboard, for Grafana's sidecar to load.
dashboards:
  enabled: false
  # Empty means the release's namespace.
  namespace: ""
  labels:
    grafana_dashboard: "1"
  annotations: {}

# Limits what can reach the operator, and lets only validation pods reach validation pods.
networkPolicy:
  enabled: false
  # NetworkPolicy peers that may read the metrics. Empty means any.
  metricsFrom: []
