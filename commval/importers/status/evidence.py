"""A file's status dumps as ranks and readings. The ranks are made up, one for each GPU."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from commval.evidence.model import GpuHealth
from commval.importers.model.runs import Device
from commval.importers.status.machines import GpuStatus, Machine
from commval.judge.words import listed
from commval.report.model import GroupReport, Scope, Suspect


def _gpus(machines: Sequence[Machine]) -> Iterator[tuple[Machine, GpuStatus]]:
    return ((machine, gpu) for machine in machines for _, gpu in sorted(machine.gpus.items()))


def devices(machines: Sequence[Machine]) -> list[Device]:
    return [
        Device(rank, machine.host, gpu.index, gpu.name, gpu.pci_address)
        for rank, (machine, gpu) in enumerate(_gpus(machines))
    ]


def readings(machines: Sequence[Machine], *, last: bool) -> list[GpuHealth]:
    """A single dump is a last reading, since nothing later shows that the GPU mended."""
    return [
        machine.reading(gpu, rank, last=last)
        for rank, (machine, gpu) in enumerate(_gpus(machines))
        if last or gpu.read_twice
    ]


def all_show_the_fabric(machines: Sequence[Machine]) -> bool:
    return all(gpu.fabric for _, gpu in _gpus(machines))


def notes(machines: Sequence[Machine]) -> Iterator[str]:
    if cut := [
        f"{m.host} GPU {g.index}" for m, g in _gpus(machines) if m.unlisted(g) - m.missing(g)
    ]:
        yield f"The file shows only some links of {listed(cut)}, so the others were not checked."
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


def drop_guesses(machines: Sequence[Machine], report: GroupReport) -> None:
    """Neither the ranks nor a guessed GPU number may reach a suspect."""
    guessed = {(m.host, g.index): g.pci_address for m, g in _gpus(machines) if not g.numbered}
    for finding in report.findings:
        for place, suspect in enumerate(finding.suspects):
            finding.suspects[place] = Suspect(node=suspect.node, gpu=suspect.gpu)
            if suspect.gpu is not None and (suspect.node, suspect.gpu) in guessed:
                address = guessed[suspect.node, suspect.gpu]
                which = f"A GPU of {suspect.node}" + (f" (PCI {address})" if address else "")
                finding.message = finding.message.replace(str(suspect), which)
                finding.suspects[place].gpu, finding.scope = None, Scope.NODE
