"""Cases of the workloads that follow an inference engine's traffic."""

from commval.api.model import Collective, Dtype
from commval.api.workload import WorkloadSpec
from commval.catalogue.case import Case
from commval.catalogue.shape import REHEARSAL_BYTES, Shape

# (tokens a rank, hidden size, dtype)
_SMALL_BATCH = 128, 256, Dtype.FLOAT16
_LARGE_BATCH = 4096, 7168, Dtype.BFLOAT16
_ROUTINGS = ["uniform", "hot", "sparse"]

_TP_HIDDEN = 256
# (ranks, attention TP, dense TP)
_TP_LAYOUTS = [(4, 2, 2), (8, 2, 2), (8, 2, 4), (8, 4, 2), (8, 4, 4)]
# Tokens in each attention group, by the number of such groups.
_TP_TOKENS = {
    1: [[131]],
    2: [[100, 100], [1, 131], [0, 200], [0, 500]],
    4: [[100, 100, 100, 100], [1, 100, 2, 50], [0, 200, 0, 1], [0, 0, 0, 500]],
}


def moe_cases(workload: WorkloadSpec, shape: Shape) -> list[Case]:
    batches = [(batch, routing) for batch in (_SMALL_BATCH, _LARGE_BATCH) for routing in _ROUTINGS]
    cases = []
    for batch, routing in batches[:4] if shape.quick else batches:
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


def tp_cases(workload: WorkloadSpec, shape: Shape) -> list[Case]:
    layouts = [(4, 2, 2), (8, 2, 4), (8, 4, 2)] if shape.quick else list(_TP_LAYOUTS)
    # Every group gets a layout of each kind that it can run, however few ranks it has.
    if shape.ranks < 8:
        layouts += [(4, 2, 4)] if shape.ranks >= 4 else [(2, 2, 2), (2, 1, 2)]
    cases = []
    for ranks, attention, dense in layouts:
        splits = _TP_TOKENS[ranks // attention]
        cases += [
            Case(
                name=f"{ranks} ranks, attention {attention}, dense {dense}, "
                f"tokens {'+'.join(map(str, tokens))}",
                dtype=Dtype.BFLOAT16,
                group_size=ranks,
                not_applicable=shape.obstacle(group_size=ranks),
                params={
                    "attention": attention,
                    "dense": dense,
                    "tokens": tokens,
                    "hidden": _TP_HIDDEN,
                },
            )
            for tokens in (splits[:2][-1:] if shape.quick else splits)
        ]
    return cases
