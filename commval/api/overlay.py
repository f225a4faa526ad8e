"""What a user may lay over the pods that commval writes, and how it is merged."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

from pydantic import field_validator

from commval.api.kubernetes import PassThrough
from commval.api.model import Model

ROLES = ("launcher", "worker")
_NAMED = ("containers", "initContainers", "volumes", "env", "resourceClaims", "claims")
_MERGE_KEYS = dict.fromkeys([*_NAMED, "imagePullSecrets"], "name") | {"volumeMounts": "mountPath"}
_PINNED = "the pods stay on the group's nodes; choose those with target"
_KEPT = {
    "nodeName": _PINNED,
    "affinity": _PINNED,
    "priority": "use priorityClassName in the validation's spec",
    "priorityClassName": "set it in the validation's spec",
    "restartPolicy": "a restart would lose the evidence",
    "activeDeadlineSeconds": "use timeouts",
}


class PodOverlay(Model):
    """Parts of a pod template. Maps merge, and lists of named things merge by name. The
    containers are called worker and launcher."""

    all: PassThrough | None = None
    """For the workers and the launcher, such as spec.serviceAccountName or spec.schedulerName."""
    worker: PassThrough | None = None
    """For the workers, after `all`."""
    launcher: PassThrough | None = None
    """For the launcher, after `all`."""

    @field_validator("all", "worker", "launcher")
    @classmethod
    def _leaves_the_run_intact(cls, template: PassThrough | None) -> PassThrough | None:
        return template and checked_template(template)

    def layers(self, role: str) -> list[PassThrough]:
        return [each for each in (self.all, getattr(self, role)) if each]


def checked_template(template: PassThrough) -> PassThrough:
    """Raises ValueError if it is malformed, or would move or break the pod."""
    for problem in _problems(template):
        raise ValueError(problem)
    return template


def combined(under: PodOverlay | None, over: PodOverlay | None) -> PodOverlay | None:
    if not (under and over):
        return under or over
    layers = {role: [{}, *under.layers(role), *over.layers(role)] for role in ROLES}
    return PodOverlay(**{role: reduce(_merged, each) for role, each in layers.items()})


def overlaid(template: PassThrough, overlay: PassThrough, role: str) -> PassThrough:
    result: PassThrough = _merged(template, overlay)
    containers = result["spec"]["containers"]
    containers[:] = [each for each in containers if each["name"] not in set(ROLES) - {role}]
    return result


def _merged(old: Any, new: Any, field: str = "") -> Any:
    if isinstance(new, dict):
        base = old if isinstance(old, dict) else {}
        return base | {key: _merged(base.get(key), value, key) for key, value in new.items()}
    if isinstance(new, list) and (key := _MERGE_KEYS.get(field)):
        entries = {entry.get(key): entry for entry in old or []}
        for entry in new:
            entries[entry[key]] = _merged(entries.get(entry[key]), entry)
        return list(entries.values())
    return [*(old or []), *new] if field == "tolerations" else new


def _problems(template: PassThrough) -> Iterator[str]:
    """Lazily, so that each check may rely on those before it."""
    for key, part in template.items():
        if key not in ("metadata", "spec") or not isinstance(part, dict):
            yield f"{key} has no place here: a pod template has the maps metadata and spec"
    for key, part in template.get("metadata", {}).items():
        if key not in ("labels", "annotations") or not isinstance(part, dict):
            yield f"metadata.{key} has no place here: give the maps labels and annotations"
        for name, value in part.items():
            if name.startswith(("commval.dev/", "training.kubeflow.org/")):
                yield f"metadata.{key}: {name} is reserved"
            if not isinstance(value, str):
                yield f"metadata.{key}: the value of {name} must be quoted"
    spec = template.get("spec", {})
    yield from (f"spec.{key} cannot be changed: {why}" for key, why in _KEPT.items() if key in spec)
    yield from _malformed(spec, "spec")
    for container in spec.get("containers", []):
        if (name := container["name"]) in ROLES:
            if container.keys() & {"command", "args"}:
                yield f"the {name}'s command cannot be changed"
            variables = [each["name"] for each in container.get("env", [])]
            if variables and name == "worker":
                yield "the worker's variables go in the spec's env, which keeps them out of reports"
            yield from (f"{each} is reserved" for each in variables if each.startswith("COMMVAL_"))


def _malformed(part: PassThrough, path: str) -> Iterator[str]:
    for field, value in part.items():
        key = _MERGE_KEYS.get(field)
        if key or field == "tolerations":
            if not (isinstance(value, list) and all(isinstance(each, dict) for each in value)):
                yield f"{path}.{field} must be a list of maps"
            if key and not all(isinstance(each.get(key), str) for each in value):
                yield f"each entry of {path}.{field} needs a {key}"
        if field in ("resources", "limits", "requests") and not isinstance(value, dict):
            yield f"{path}.{field} must be a map"
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, dict):
                yield from _malformed(each, f"{path}.{field}")
