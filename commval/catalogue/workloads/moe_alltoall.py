"""A mixture of experts' dispatch and combine, through peer memory."""

from commval.api.model import Collective, Dtype, Library
from commval.api.workload import WorkloadSpec
from commval.catalogue.case import Case
from commval.catalogue.declaration import Workload
from commval.catalogue.libraries import through
from commval.catalogue.shape import REHEARSAL_BYTES, Shape

# (tokens a rank, hidden size, dtype)
_SMALL_BATCH = 128, 256, Dtype.FLOAT16
_LARGE_BATCH = 4096, 7168, Dtype.BFLOAT16
_ROUTINGS = ["uniform", "hot", "sparse"]
# FlashInfer's kernels are made for a model's rows, and up to 0.7.2 for at most 64 ranks.
_DECODE_BATCH = 128, 7168, Dtype.BFLOAT16
_LIBRARY_BATCHES = [(_DECODE_BATCH, "uniform"), (_DECODE_BATCH, "hot"), (_LARGE_BATCH, "uniform")]
_LIBRARY_GROUPS = range(2, 65)


def _cases(workload: WorkloadSpec, shape: Shape) -> list[Case]:
    if library := workload.library:
        return [
            through(
                library,
                case.model_copy(update={"name": f"{protocol} {case.name}", "algorithm": protocol}),
                shape,
                _LIBRARY_GROUPS,
            )
            for protocol in ("one-sided", "two-sided")
            for case in _batch_cases(workload, shape, _LIBRARY_BATCHES)
        ]
    batches = [(batch, routing) for batch in (_SMALL_BATCH, _LARGE_BATCH) for routing in _ROUTINGS]
    return _batch_cases(workload, shape, batches[:4] if shape.quick else batches)


def _batch_cases(
    workload: WorkloadSpec, shape: Shape, batches: list[tuple[tuple[int, int, Dtype], str]]
) -> list[Case]:
    cases = []
    for batch, routing in batches:
        asked, hidden, dtype = batch
        row_bytes = hidden * dtype.itemsize
        tokens = asked if shape.on_gpu else min(asked, REHEARSAL_BYTES // row_bytes)
        shrunk = f" (run as {tokens})" if tokens < asked else ""
        # Skewed traffic queues at one rank, so it has a time but no bandwidth worth judging.
        even = routing == "uniform"
        cases.append(
            Case(
                name=f"{routing} {asked}{shrunk} x {hidden} {dtype}",
                size_bytes=tokens * row_bytes if even else 0,
                requested_size_bytes=asked * row_bytes if even and shrunk else None,
                collective=Collective.ALLTOALL,
                dtype=dtype,
                own_kernel=True,
                warmups=1,
                iterations=workload.iterations or (10 if shape.on_gpu else 2),
                headline=even and batch == _LARGE_BATCH,
                not_applicable=shape.obstacle(peer_memory=True),
                params={"tokens": tokens, "hidden": hidden, "routing": routing},
            )
        )
    return cases


WORKLOAD = Workload(
    cases=_cases, options=("library", "thresholds", "iterations"), libraries=(Library.FLASHINFER,)
)
