"""A file's status dumps as readings, by node and GPU."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from commval.evidence.model import Fault, FaultKind, GpuHealth
from commval.importers.status.machines import GpuStatus, Machine
from commval.words import listed


def _gpus(machines: Sequence[Machine]) -> Iterator[tuple[Machine, GpuStatus]]:
    return ((machine, gpu) for machine in machines for _, gpu in sorted(machine.gpus.items()))


def readings(machines: Sequence[Machine], *, last: bool) -> list[GpuHealth]:
    """A single dump is a last reading, since nothing later shows that the GPU mended."""
    return [m.reading(gpu, last=last) for m, gpu in _gpus(machines) if last or gpu.read_twice]


def all_show_the_fabric(machines: Sequence[Machine]) -> bool:
    return all(gpu.fabric for _, gpu in _gpus(machines))


def _partly_listed(machines: Sequence[Machine], *, by_state: bool) -> list[str]:
    gpus = ((m, gpu) for m, gpu in _gpus(machines) if gpu.lists_states == by_state)
    return [f"{m.host} GPU {gpu.index}" for m, gpu in gpus if m.unlisted(gpu) - m.missing(gpu)]


def gaps(machines: Sequence[Machine]) -> Iterator[Fault]:
    """A link that a list of states lacks was cut from the paste, or is dead."""
    if cut := _partly_listed(machines, by_state=True):
        yield Fault(
            kind=FaultKind.GAP,
            message=f"The file shows only some links of {listed(cut)}. The others may be down.",
            next_step="Give the whole output of nvidia-smi nvlink --status.",
        )


def notes(machines: Sequence[Machine]) -> Iterator[str]:
    if cut := _partly_listed(machines, by_state=False):
        yield f"The file shows only some links of {listed(cut)}, so the others were not checked."
    if mig := [f"{m.host} GPU {g.index}" for m, g in _gpus(machines) if g.has_mig]:
        yield f"MIG is on for {listed(mig)}, which keeps a GPU from using NVLink."
    cliques: dict[object, list[str]] = defaultdict(list)
    for machine, gpu in _gpus(machines):
        for fabric in gpu.fabric[-1:]:
            cliques[fabric.get("cluster_uuid"), fabric.get("clique_id")].append(machine.host)
    if len(cliques) > 1:
        smallest = min(cliques.values(), key=len)
        yield (
            "The GPUs are not all in one clique; the smallest is on "
            f"{listed(smallest)}. If they should be, use --one-clique."
        )
