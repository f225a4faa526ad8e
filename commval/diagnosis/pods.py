"""Puts a job's ranks, and the faults that its logs show, on the nodes of its pods."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from commval.evidence.job import Job
from commval.hosts import short_host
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
    replaced: bool = False


def place_on_nodes(contents: Contents, pods: Sequence[JobPod]) -> None:
    by_name = {alias: pod for pod in pods for alias in (pod.node, *pod.aliases)}
    by_name |= {pod.name: pod for pod in pods}

    def pod_of(host: str | None) -> JobPod | None:
        return by_name.get(host or "") or by_name.get(short_host(host or ""))

    def node_of(host: str) -> str:
        return pod.node if (pod := pod_of(host)) else host

    job = contents.job
    written, relays = _written_by(job, by_name)
    # Without a rank's own word for its host, a relayed line may be anyone's.
    unknown = set() if any(place.pid for place in job.places.values()) else relays
    placed = {
        rank: pod
        for rank, place in job.places.items()
        if (pod := pod_of(place.host) or pod_of(place.address) or written.get(rank))
    }
    live = [pod for pod in pods if not pod.replaced]
    blocks = _by_blocks(placed, live)
    job.size = max(job.size, len(blocks) if set(blocks.values()) == set(live) else 0)
    for rank, pod in (blocks | placed).items():
        job.place(rank).host = pod.node
    for fault in contents.failures:
        fault.nodes = list(dict.fromkeys(node_of(e) for e in fault.nodes if e not in unknown))
    for xid in contents.xids:
        xid.node = xid.node and node_of(xid.node)
    contents.pods = [name for name in contents.pods if not pod_of(name)]


def _written_by(job: Job, by_name: Mapping[str, JobPod]) -> tuple[dict[int, JobPod], set[str]]:
    """The pod that printed each rank's lines, and the pods that pass on those of others."""
    ranks = defaultdict(list)
    for rank, place in job.places.items():
        if pod := by_name.get(place.writer or ""):
            ranks[pod].append(rank)
            place.host = None if place.host == place.writer and not place.pid else place.host
    relays = {pod.name for pod, own in ranks.items() if len(own) > pod.gpus > 0}
    if len(ranks) == 1 < len(set(by_name.values())):
        # The only pod that speaks may run mpirun for all.
        ((pod, own),) = ranks.items()
        is_its_block = pod.gpus and all(rank // pod.gpus == pod.ordinal for rank in own)
        relays |= set() if is_its_block else {pod.name}
    return {rank: e for e, own in ranks.items() for rank in own if e.name not in relays}, relays


def _by_blocks(placed: Mapping[int, JobPod], pods: Sequence[JobPod]) -> dict[int, JobPod]:
    """Places the ranks that said nothing, if those that spoke show a block of ranks in each pod."""
    sizes = {pod.gpus for pod in pods}
    if len(sizes) != 1 or not placed or not set(placed.values()) <= set(pods):
        return {}
    # A pod with a DRA claim does not say how many GPUs it has.
    size = sizes.pop() or max(Counter(placed.values()).values())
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
