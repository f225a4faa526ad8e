"""Reads the logs of a user's pods, and of their previous containers."""

import io
import re
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from commval import limits
from commval.diagnosis.files import JobFiles
from commval.diagnosis.pods import JobPod
from commval.importers.input.host_labels import Source, SourceKind
from commval_operator.kube.client import ApiError, Client, Json
from commval_operator.kube.tenants import parse_gpu_pod
from commval_operator.model.usage import ALL_GPUS

_AT_ONCE = 8
_NODE_RANKS = ("NODE_RANK", "PET_NODE_RANK", "GROUP_RANK", "RANK")
_JOB_INDEX = "batch.kubernetes.io/job-completion-index"


class _Log(NamedTuple):
    pod: Json
    container: str
    previous: bool
    ending: Json

    @property
    def name(self) -> str:
        return f"{self.pod['metadata']['name']}/{self.container}{' (previous)' * self.previous}"


def job_pods(items: Sequence[Json], gpu_nodes: Collection[str]) -> list[JobPod]:
    """Those that may hold ranks, which a launcher beside the workers does not."""
    there = [item for item in items if item["spec"].get("nodeName") in gpu_nodes]
    asking = [(item, pod.gpus) for item in there if (pod := parse_gpu_pod((), item))]
    return [_job_pod(item, gpus) for item, gpus in asking or [(item, 0) for item in there]]


def _job_pod(item: Json, gpus: int) -> JobPod:
    metadata, spec = item["metadata"], item["spec"]
    addresses = (each["ip"] for each in item.get("status", {}).get("podIPs", []))
    env = {e["name"]: e.get("value") for each in spec["containers"] for e in each.get("env", [])}
    numbers = (
        *map(env.get, _NODE_RANKS),
        metadata.get("annotations", {}).get(_JOB_INDEX),
        metadata["name"].rpartition("-")[2],
    )
    ordinal = next((int(e) for e in map(str, numbers) if re.fullmatch("[0-9]{1,6}", e)), None)
    aliases = tuple(filter(None, [spec.get("hostname"), *addresses]))
    return JobPod(metadata["name"], spec["nodeName"], aliases, gpus * (gpus < ALL_GPUS), ordinal)


def read_logs(
    client: Client, items: Sequence[Json], with_ranks: Collection[str], files: JobFiles
) -> None:
    def fetch(log: _Log) -> bytes | ApiError:
        metadata = log.pod["metadata"]
        where = metadata["namespace"], metadata["name"], log.container
        try:
            return client.pod_log(*where, limits.POD_LOG_BYTES, previous=log.previous)
        except ApiError as error:
            return error

    logs = [log for item in items for log in _logs_of(item)]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        # A few at a time, so that a large job's logs are never all in memory.
        for start in range(0, len(logs), _AT_ONCE):
            some = logs[start : start + _AT_ONCE]
            for log, text in zip(some, pool.map(fetch, some), strict=True):
                if isinstance(text, ApiError):
                    files.skip(log.name, str(text))
                    text = b""
                if log.ending.get("reason") == "OOMKilled":
                    text += f"\nContainer {log.name} was OOMKilled\n".encode()
                pod = log.pod["metadata"]["name"]
                writer = Source(pod, SourceKind.POD) if pod in with_ranks else Source()
                files.read_log(log.name, io.BytesIO(text), writer)


def _logs_of(pod: Json) -> Iterator[_Log]:
    """Each container's, the older first. One that waits to restart has only the older."""
    for status in pod.get("status", {}).get("containerStatuses", []):
        state, last = status.get("state", {}), status.get("lastState", {})
        if "terminated" in last or status.get("restartCount"):
            yield _Log(pod, status["name"], True, last.get("terminated", {}))
        if "waiting" not in state:
            yield _Log(pod, status["name"], False, state.get("terminated", {}))
