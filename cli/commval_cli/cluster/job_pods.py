"""What the pods of a user's job say by their specs and states."""

import re
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime

from commval.diagnosis.pods import JobPod
from commval_operator.kube.client import Json
from commval_operator.kube.tenants import parse_gpu_pod
from commval_operator.model.usage import ALL_GPUS

_NODE_RANKS = ("NODE_RANK", "PET_NODE_RANK", "GROUP_RANK", "RANK")
_JOB_INDEX = "batch.kubernetes.io/job-completion-index"


def name_of(pod: Json) -> str:
    return str(pod["metadata"]["name"])


def with_ranks(pods: Sequence[Json], gpu_nodes: Collection[str]) -> list[Json]:
    """Those that ask for GPUs, as a launcher does not. If none asks, those on GPU nodes."""
    asking = [pod for pod in pods if parse_gpu_pod((), pod)]
    there = (pod for pod in pods if pod["spec"].get("nodeName") in gpu_nodes)
    return asking or [pod for pod in there if "-launcher" not in name_of(pod)]


def holds_ranks(pod: Json, container: str) -> bool:
    """Whether it is no sidecar."""
    containers = pod["spec"]["containers"]
    asking = [each for each in containers if re.search("nvidia|claims", str(each.get("resources")))]
    return container in (each.get("name") for each in asking or containers[:1])


def ended_at(state: Json) -> datetime | None:
    time = state.get("terminated", {}).get("finishedAt")
    return datetime.fromisoformat(time) if time else None


def replacements(pods: Sequence[Json]) -> tuple[set[str], set[str]]:
    """The pods that ended before others were made, as when a Job tries again, and those others."""
    made = {
        name_of(pod): datetime.fromisoformat(pod["metadata"]["creationTimestamp"]) for pod in pods
    }
    ended = {}
    for pod in (each for each in pods if each.get("status", {}).get("phase") == "Failed"):
        times = (ended_at(e.get("state", {})) for e in pod["status"].get("containerStatuses", []))
        ended[name_of(pod)] = max(filter(None, times), default=made[name_of(pod)])
    newest = max(made.values())
    replaced = {name for name, at in ended.items() if at < newest}
    first = min((ended[name] for name in replaced), default=None)
    return replaced, {name for name, at in made.items() if first and at >= first} - replaced


def job_pod(pod: Json, *, replaced: bool) -> JobPod:
    metadata, spec, asked = pod["metadata"], pod["spec"], parse_gpu_pod((), pod)
    addresses = (each["ip"] for each in pod.get("status", {}).get("podIPs", []))
    env = {e["name"]: e.get("value") for each in spec["containers"] for e in each.get("env", [])}
    numbers = (
        *map(env.get, _NODE_RANKS),
        metadata.get("annotations", {}).get(_JOB_INDEX),
        metadata["name"].rpartition("-")[2],
    )
    return JobPod(
        name=metadata["name"],
        node=spec["nodeName"],
        aliases=tuple(filter(None, [spec.get("hostname"), *addresses])),
        gpus=asked.gpus if asked and asked.gpus < ALL_GPUS else 0,
        ordinal=next((int(e) for e in map(str, numbers) if re.fullmatch("[0-9]{1,6}", e)), None),
        replaced=replaced,
    )


def not_started(pods: Sequence[Json]) -> Iterator[str]:
    for pod in (each for each in pods if each.get("status", {}).get("phase") == "Pending"):
        states = (each.get("state", {}) for each in pod["status"].get("containerStatuses", []))
        reasons = (each["waiting"].get("reason") for each in states if "waiting" in each)
        yield f"{name_of(pod)} is {next(filter(None, reasons), 'Pending')}"
