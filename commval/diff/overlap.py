"""What can be compared when a rack ran at two sizes: pair copies, on the GPUs in both runs."""

from dataclasses import replace
from statistics import median

from commval.diff.figures import Case, Gpu, Rack, by_rank, gpu_of
from commval.diff.noise import Kind
from commval.evidence.model import PairMatrix


def shared_gpus(rack: Rack, other: Rack) -> frozenset[Gpu]:
    """A report that was cut to fit has no UUIDs, so then a GPU goes by its place."""
    uuids = {(gpu.node, gpu.number): gpu.uuid for gpu in other.gpus}
    placed = ((gpu, uuids[gpu[:2]]) for gpu in rack.gpus if gpu[:2] in uuids)
    return frozenset(gpu for gpu, uuid in placed if gpu.uuid == uuid or not (gpu.uuid and uuid))


def pair_copies(rack: Rack, other: Rack) -> Rack:
    """The rack, with no other figures than those."""
    gpus = shared_gpus(rack, other)
    # Copies within a node may be faster, and are a larger part of a smaller group.
    if len({gpu.node for gpu in gpus}) < 2:
        return replace(rack, figures={}, gpu_figures={})
    figures = {}
    gpu_figures = {case: _among(rack, case, gpus) for case in rack.gpu_figures}
    for case, whole in rack.figures.items():
        if case in gpu_figures:
            speeds = list(gpu_figures[case].values())
        elif by_pair := rack.pair_figures.get(case):
            speeds = [
                v for (a, b), v in by_pair.items() if a in gpus and b in gpus and a.node != b.node
            ]
        else:
            # Where only the median of pairs alone was stored, it holds for any size.
            speeds = [] if case.loaded else [whole]
        if case.kind is Kind.PAIR and speeds:
            figures[case] = median(speeds)
    return replace(rack, figures=figures, gpu_figures=gpu_figures)


def _among(rack: Rack, case: Case, gpus: frozenset[Gpu]) -> dict[Gpu, float]:
    """Each GPU's speed under load with these partners, or with all if only that was stored."""
    if not (cells := rack.cells.get(case)):
        return {gpu: speed for gpu, speed in rack.gpu_figures[case].items() if gpu in gpus}
    ranks = {info.rank: gpu for info in rack.ranks if (gpu := gpu_of(info)) in gpus}
    kept = [
        [cell if source in ranks and to in ranks else None for to, cell in enumerate(row)]
        for source, row in enumerate(cells)
    ]
    return {ranks[rank]: speed for rank, speed in by_rank(PairMatrix(gbps=kept)).items()}
