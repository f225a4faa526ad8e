"""Reads the logs of a user's pods, and of their previous containers."""

import io
import re
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from commval import limits
from commval.diagnosis.conclusion import POD_NOT_STARTED, POD_OUT_OF_MEMORY
from commval.diagnosis.files import JobFiles
from commval.diagnosis.pods import JobPod
from commval.evidence.model import Fault, FaultKind
from commval.importers.input.host_labels import Source, SourceKind
from commval.words import some
from commval_operator.kube.client import ApiError, Client, Json
from commval_operator.kube.tenants import parse_gpu_pod
from commval_operator.model.usage import ALL_GPUS

_AT_ONCE = 8
_WAITED = re.compile(b"Watchdog caught collective|Received a dump signal")
_ONE_ATTEMPT = timedelta(hours=1)
"""By then, the ranks that waited for a container that ended have timed out."""
_NODE_RANKS = ("NODE_RANK", "PET_NODE_RANK", "GROUP_RANK", "RANK")
_JOB_INDEX = "batch.kubernetes.io/job-completion-index"


class _Log(NamedTuple):
    pod: Json
    container: str
    previous: bool
    ending: Json

    @property
    def is_old(self) -> bool:
        ended = self.ending.get("finishedAt")
        return bool(ended and datetime.now(UTC) - datetime.fromisoformat(ended) > _ONE_ATTEMPT)

    @property
    def name(self) -> str:
        return f"{self.pod['metadata']['name']}/{self.container}{' (previous)' * self.previous}"


def job_pods(items: Sequence[Json], gpu_nodes: Collection[str]) -> list[JobPod]:
    """Those that may hold ranks, which a launcher beside the workers does not."""
    placed = [item for item in items if item["spec"].get("nodeName")]
    asking = [(item, pod.gpus) for item in placed if (pod := parse_gpu_pod((), item))]
    others = [(item, 0) for item in placed if item["spec"]["nodeName"] in gpu_nodes]
    return [_job_pod(item, gpus) for item, gpus in asking or others]


def _not_started(items: Sequence[Json]) -> Iterator[str]:
    for item in (each for each in items if each.get("status", {}).get("phase") == "Pending"):
        states = (each.get("state", {}) for each in item["status"].get("containerStatuses", []))
        reasons = (each["waiting"].get("reason") for each in states if "waiting" in each)
        yield f"{item['metadata']['name']} is {next(filter(None, reasons), 'Pending')}"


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
) -> tuple[list[Fault], list[str]]:
    """Reads the logs of the job's last attempt. Gives what the pods' states show, and notes."""
    logs = [log for item in items for log in _logs_of(item)]
    refused, killed, waited_since_restart = list[ApiError](), list[str](), False

    def read(chosen: Sequence[_Log]) -> Iterator[tuple[_Log, bytes]]:
        for log, text in _fetched(client, chosen):
            if isinstance(text, ApiError):
                files.skip(log.name, str(text))
                refused.append(text)
                text = b""
            if log.ending.get("reason") == "OOMKilled":
                killed.append(f"{log.name} was OOMKilled")
            pod = log.pod["metadata"]["name"]
            writer = Source(pod, SourceKind.POD) if pod in with_ranks else Source()
            files.read_log(log.name, io.BytesIO(text), writer)
            yield log, text

    previous = [log for log in logs if log.previous]
    restarted = {log.pod["metadata"]["name"] for log in previous}
    for log, text in read([log for log in logs if not log.previous]):
        if log.pod["metadata"]["name"] in restarted and _WAITED.search(text):
            waited_since_restart = True
    earlier = [log for log in previous if waited_since_restart or log.is_old]
    used = [log.name for log, _ in read([log for log in previous if log not in earlier])]
    if refused and len(refused) == len(logs) - len(earlier) and not files.used:
        raise refused[0]
    notes = [f"It also read {some(used, 3)}."] if used else []
    left_out = some((log.name for log in earlier), 3)
    notes += [f"The job has run on since {left_out}, which is left out."] if earlier else []
    states = {POD_OUT_OF_MEMORY: killed, POD_NOT_STARTED: list(_not_started(items))}
    said = {cause: some(each) for cause, each in states.items() if each}
    return [Fault(kind=FaultKind.ERROR, cause=e, message=said[e]) for e in said], notes


def _fetched(client: Client, logs: Sequence[_Log]) -> Iterator[tuple[_Log, bytes | ApiError]]:
    def fetch(log: _Log) -> bytes | ApiError:
        metadata = log.pod["metadata"]
        where = metadata["namespace"], metadata["name"], log.container
        try:
            return client.pod_log(*where, limits.POD_LOG_BYTES, previous=log.previous)
        except ApiError as error:
            return error

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        # A few at a time, so that a large job's logs are never all in memory.
        for start in range(0, len(logs), _AT_ONCE):
            batch = logs[start : start + _AT_ONCE]
            yield from zip(batch, pool.map(fetch, batch), strict=True)


def _logs_of(pod: Json) -> Iterator[_Log]:
    """Each container's, the older first. One that waits to restart has only the older."""
    for status in pod.get("status", {}).get("containerStatuses", []):
        state, last = status.get("state", {}), status.get("lastState", {})
        if "terminated" in last or status.get("restartCount"):
            yield _Log(pod, status["name"], True, last.get("terminated", {}))
        if "waiting" not in state:
            yield _Log(pod, status["name"], False, state.get("terminated", {}))
