"""Puts a job's ranks, and the faults that its logs show, on the nodes of its pods."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from commval.evidence.job import Job
from commval.importers.groups import Contents


class JobPod(NamedTuple):
    name: str
    node: str
    aliases: tuple[str, ...] = ()
    """Its host name and addresses."""
    gpus: int = 0
    """0 if it does not say how many."""
    ordinal: int | None = None
    """Its place in the job."""


def place_on_nodes(contents: Contents, pods: Sequence[JobPod]) -> None:
    by_name = {alias: pod for pod in pods for alias in (pod.node, *pod.aliases)}
    by_name |= {pod.name: pod for pod in pods}

    def pod_of(host: str | None) -> JobPod | None:
        return by_name.get(host or "") or by_name.get((host or "").partition(".")[0])

    def node_of(host: str) -> str:
        return pod.node if (pod := pod_of(host)) else host

    job = contents.job
    written = _written_by(job, by_name)
    placed = {
        rank: pod
        for rank, place in job.places.items()
        if (pod := pod_of(place.host) or pod_of(place.address) or written.get(rank))
    }
    blocks = _by_blocks(placed, pods)
    job.size = max(job.size, len(blocks) if len(blocks) == sum(pod.gpus for pod in pods) else 0)
    for rank, pod in (blocks | placed).items():
        job.place(rank).host = pod.node
    for fault in contents.failures:
        fault.nodes = list(dict.fromkeys(map(node_of, fault.nodes)))
    for xid in contents.xids:
        xid.node = xid.node and node_of(xid.node)
    contents.pods = [name for name in contents.pods if not pod_of(name)]


def _written_by(job: Job, by_name: Mapping[str, JobPod]) -> dict[int, JobPod]:
    """A pod that prints more ranks than it has GPUs passes on the lines of others."""
    ranks = defaultdict(list)
    for rank, place in job.places.items():
        if pod := by_name.get(place.writer or ""):
            ranks[pod].append(rank)
            place.host = None if place.host == place.writer else place.host
    return {rank: e for e, own in ranks.items() for rank in own if len(own) <= (e.gpus or len(own))}


def _by_blocks(placed: Mapping[int, JobPod], pods: Sequence[JobPod]) -> dict[int, JobPod]:
    """Places the ranks that said nothing, if those that spoke show a block of ranks in each pod."""
    sizes = {pod.gpus for pod in pods}
    if len(sizes) != 1 or not (size := sizes.pop()) or not placed:
        return {}
    blocks = {rank // size: pod for rank, pod in placed.items()}
    is_regular = len(set(blocks.values())) == len(blocks) and max(blocks) < len(pods)
    if not is_regular or any(blocks[rank // size] != pod for rank, pod in placed.items()):
        return {}
    quiet = set(pods) - set(blocks.values())
    by_ordinal = {pod.ordinal: pod for pod in pods if pod.ordinal is not None}
    if by_ordinal.keys() == set(range(len(pods))) and blocks.items() <= by_ordinal.items():
        blocks = by_ordinal
    elif len(quiet) == 1:
        blocks[min(set(range(len(pods))) - blocks.keys())] = quiet.pop()
    return {block * size + each: pod for block, pod in blocks.items() for each in range(size)}
