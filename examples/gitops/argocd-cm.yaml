# Health checks, as a patch for Argo CD's ConfigMap argocd-cm. See docs/tasks/clusters.md.
data:
  resource.customizations.health.commval.dev_CommValidation: |
    local status = obj.status or {}
    local ended = {Passed = "Healthy", Failed = "Degraded", Inconclusive = "Degraded"}
    local otherwise = (obj.spec or {}).suspend and "Suspended" or "Progressing"
    return {status = ended[status.phase or ""] or otherwise, message = status.message or status.note or ""}
  resource.customizations.health.commval.dev_CommValidationSchedule: &ready |
    for _, condition in ipairs((obj.status or {}).conditions or {}) do
      if condition.type == "Ready" and condition.observedGeneration == obj.metadata.generation then
        local health = condition.status == "True" and "Healthy" or "Degraded"
        return {status = obj.spec.suspend and "Suspended" or health, message = condition.message}
      end
    end
    return {status = "Progressing", message = (obj.status or {}).note or "Waiting for the commval operator"}
  resource.customizations.health.commval.dev_CommValidationGate: *ready
