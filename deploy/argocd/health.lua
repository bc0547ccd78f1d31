-- Argo CD health check for svm.dev/StorageVersionMigration. See docs/tasks/crds-by-gitops.md.
local status = obj.status or {}
if status.phase == nil or status.observedGeneration ~= obj.metadata.generation then
  return { status = "Progressing", message = "Waiting for svm-controller" }
end

local health = { Succeeded = "Healthy", Failed = "Degraded", Suspended = "Suspended" }
local message = status.phase
for _, condition in ipairs(status.conditions or {}) do
  if condition.type == "Ready" then
    message = condition.message
  end
end
return { status = health[status.phase] or "Progressing", message = message }
