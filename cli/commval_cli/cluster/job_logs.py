"""Reads the logs of the last attempt of a user's job, from its pods."""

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
from commval_cli.cluster import job_pods
from commval_cli.cluster.job_pods import name_of
from commval_operator.kube.client import ApiError, Client, Json

_AT_ONCE = 8
_WAITED = re.compile(b"Watchdog caught collective|Received a dump signal")
_ONE_ATTEMPT = timedelta(hours=1)
"""By then, the ranks that waited for a container that ended have timed out."""


class Attempt(NamedTuple):
    pods: list[JobPod]
    """Those with ranks."""
    failures: list[Fault]
    """What their states show."""
    notes: list[str]


class _Log(NamedTuple):
    pod: Json
    container: str
    previous: bool
    state: Json

    @property
    def is_old(self) -> bool:
        ended = job_pods.ended_at(self.state)
        return ended is not None and datetime.now(UTC) - ended > _ONE_ATTEMPT

    @property
    def name(self) -> str:
        return f"{name_of(self.pod)}/{self.container}{' (previous)' * self.previous}"

    @property
    def ran_out_of_memory(self) -> bool:
        is_killed = self.state.get("terminated", {}).get("reason") == "OOMKilled"
        return is_killed and job_pods.holds_ranks(self.pod, self.container)


def read_attempt(
    client: Client, pods: Sequence[Json], gpu_nodes: Collection[str], files: JobFiles
) -> Attempt:
    """A container that has a successor counts only if the others may still have waited for it."""
    ranked = job_pods.with_ranks(pods, gpu_nodes)
    names, (replaced, successors) = set(map(name_of, ranked)), job_pods.replacements(pods)
    logs, refused = [log for pod in pods for log in _logs_of(pod)], list[ApiError]()

    def read(chosen: Sequence[_Log]) -> set[str]:
        """Gives the pods whose ranks waited."""
        waited = set()
        for log, text in _fetched(client, chosen):
            if isinstance(text, ApiError):
                files.skip(log.name, str(text))
                refused.append(text)
                continue
            pod = name_of(log.pod)
            writer = Source(pod, SourceKind.POD) if pod in names else Source()
            files.read_log(log.name, io.BytesIO(text), writer)
            waited |= {pod} if _WAITED.search(text) else set()
        return waited

    earlier = [log for log in logs if log.previous or name_of(log.pod) in replaced]
    latest = [log for log in logs if not (log.previous or name_of(log.pod) in replaced)]
    successors |= {name_of(log.pod) for log in logs if log.previous} & names
    has_run_on = bool(read(latest) & successors)
    kept = [log for log in earlier if not (has_run_on or log.is_old)]
    read(kept)
    if refused and len(refused) == len(latest) + len(kept) and not files.used:
        raise refused[0]
    notes = [f"It also read {some((log.name for log in kept), 3)}."] if kept else []
    if left_out := some((log.name for log in earlier if has_run_on or log.is_old), 3):
        notes.append(f"The job has run on since {left_out}, which is left out.")
    killed = [e for e in (*latest, *kept) if name_of(e.pod) in names and e.ran_out_of_memory]
    states = {
        POD_OUT_OF_MEMORY: some(f"{log.name} was OOMKilled" for log in killed),
        POD_NOT_STARTED: some(job_pods.not_started(ranked or pods)),
    }
    gone = replaced - {name_of(log.pod) for log in kept}
    placed = (pod for pod in ranked if pod["spec"].get("nodeName") and name_of(pod) not in gone)
    return Attempt(
        [job_pods.job_pod(pod, replaced=name_of(pod) in replaced) for pod in placed],
        [Fault(kind=FaultKind.ERROR, cause=e, message=said) for e, said in states.items() if said],
        notes,
    )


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
            yield _Log(pod, status["name"], True, last)
        if "waiting" not in state:
            yield _Log(pod, status["name"], False, state)
