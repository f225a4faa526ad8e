# The chart and a folder of validations under Flux 2.5 or later. See docs/tasks/clusters.md.
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: commval
  namespace: commval
spec:
  interval: 1h
  chart:
    spec:
      chart: charts/commval
      sourceRef: {kind: GitRepository, name: commval}
  install: {crds: CreateReplace}
  upgrade: {crds: CreateReplace}
  values:
    operator: {image: registry.example.com/fleet/commval-operator:TAG}
    workloads: {image: registry.example.com/fleet/commval-workloads:TAG}
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: validations
  namespace: commval
spec:
  interval: 1h
  timeout: 1h
  sourceRef: {kind: GitRepository, name: fleet}
  path: validations
  prune: true
  # A validation's spec cannot change, so an edited one is made anew.
  force: true
  wait: true
  healthCheckExprs:
    - apiVersion: commval.dev/v1alpha1
      kind: CommValidation
      current: status.phase == 'Passed'
      failed: status.phase in ['Failed', 'Inconclusive']
