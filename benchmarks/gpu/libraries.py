"""commval's kernels beside FlashInfer's, on the same work. Needs FlashInfer 0.7.8 and nvcc."""

from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import Any

import torch

from benchmarks.gpu.kernels import RANKS, per_call_us, require
from benchmarks.gpu.row import Row
from benchmarks.gpu.stream_ranks import Routing, StreamRanks
from commval.units import KIB, MIB
from commval_workloads.backends.cuda import compiler
from commval_workloads.backends.cuda.kernels import ExpertKernels, PacketKernels
from commval_workloads.backends.cuda.timing import EventStopwatch
from commval_workloads.backends.patterns import Term, Total
from commval_workloads.libraries.lookup import find

HIDDEN = 7168
REPEATS = 15
_NEGATIVE_ZERO = -0x8000  # what FlashInfer's one-shot kernel takes for "not arrived"


def measure(rig: StreamRanks) -> Iterator[Row]:
    for tokens in (128, 4096):
        yield from _experts(rig, tokens)
    for kib in (1, 16):
        yield _allreduce(rig, kib * KIB)


def _experts(rig: StreamRanks, count: int) -> Iterator[Row]:
    """One rank, with the whole GPU as on a rack: FlashInfer's grids leave no room for a second.

    Its dispatch also works out the route, which commval's is given.
    """
    tokens, back = torch.zeros(2, count, HIDDEN, dtype=torch.bfloat16, device=rig.device)
    pattern = Total(1, RANKS)
    rig.data.fill(tokens, pattern)
    (team,) = rig.teams(compiler.MOE, 1, tokens.nbytes)
    ours, route = (
        ExpertKernels(team, count, 2 * HIDDEN),
        Routing.uniform([count]).route(0, rig.device),
    )
    our_times = _legs_us(
        rig,
        partial(ours.dispatch, tokens.view(torch.uint8), route),
        partial(ours.combine, back.view(torch.uint8), route),
    )
    require(rig, back, pattern)

    theirs = _one_sided_exchange(count)
    experts = torch.zeros(count, 1, dtype=torch.int32, device=rig.device)
    # Its experts may write their results straight into its workspace, which spares it a copy.
    theirs.dispatch(tokens, experts)
    results = theirs.get_combine_input_buffer(tokens.dtype)
    theirs.combine(results)
    results.copy_(tokens[:1].expand_as(results))
    their_times = _legs_us(
        rig,
        partial(theirs.dispatch, tokens, experts),
        partial(theirs.combine, results, output=back.zero_()),
    )
    require(rig, back[-1], pattern)
    for name, our_us, their_us in zip(("dispatch", "combine"), our_times, their_times, strict=True):
        what = f"MoE {name}, {count:,} × {HIDDEN:,} bf16 / FlashInfer"
        yield Row(what, their_us / our_us, f"{our_us:.1f} and {their_us:.1f} µs", 1.0)


def _one_sided_exchange(tokens: int) -> Any:
    from mpi4py import MPI

    # One rank needs no NVLink.
    find("flashinfer.comm.mnnvl", "MnnvlMemory").supports_mnnvl = staticmethod(lambda: True)
    api = partial(find, "flashinfer.moe_ep")
    return api("NVLinkOneSidedAlltoAll")(
        api("BootstrapConfig")(world_size=1, rank=0),
        api("MoEEpCommParams")(4, top_k=1, max_tokens_per_rank=tokens, hidden_size=HIDDEN),
        api("NVLinkOneSidedConfig")(comm_backend=MPI.COMM_SELF, timeout_sec=5),
    )


def _legs_us(rig: StreamRanks, *legs: Callable[[], object]) -> list[float]:
    stopwatch = EventStopwatch(torch.cuda.synchronize, partial(rig.data.delay, 1000))
    for leg in legs * REPEATS:
        stopwatch.start()
        leg()
        stopwatch.stop()
    laps = stopwatch.laps_us()
    return [median(laps[first :: len(legs)]) for first in range(len(legs))]


def _allreduce(rig: StreamRanks, size: int) -> Row:
    sources, outputs = torch.zeros(2, RANKS, size // 2, dtype=torch.bfloat16, device=rig.device)
    for rank, source in enumerate(sources):
        rig.data.fill(source, Term(1, rank, RANKS))

    def checked_us(calls: list[Callable[[], None]]) -> float:
        outputs.zero_()
        time_us = per_call_us(rig, calls)
        for output in outputs:
            require(rig, output, Total(1, RANKS))
        return time_us

    teams = rig.teams(compiler.PACKET_ALLREDUCE, RANKS, PacketKernels.scratch_bytes(RANKS, size))
    ours = checked_us(
        [
            partial(PacketKernels(team, size).allreduce, output, source, "one-shot")
            for team, output, source in zip(teams, outputs, sources, strict=True)
        ]
    )
    theirs = min(checked_us(_fusion_calls(outputs, sources, pdl=pdl)) for pdl in (False, True))
    what = f"one-shot allreduce, {size // KIB} KiB, {RANKS} ranks / FlashInfer"
    return Row(what, theirs / ours, f"{ours:.2f} and {theirs:.2f} µs", 1.0)


def _fusion_calls(
    outputs: torch.Tensor, sources: torch.Tensor, *, pdl: bool
) -> list[Callable[[], None]]:
    """Its own workspace needs a process for each rank, so this lays one out for streams."""
    module, device = "flashinfer.comm.trtllm_ar", sources.device
    data, flags = torch.zeros(2, RANKS, MIB, dtype=torch.uint8, device=device)
    slots = torch.full((RANKS, 3 * MIB // 2), _NEGATIVE_ZERO, dtype=torch.int16, device=device)
    states = torch.tensor([[0, 0, 0, MIB, 0, 0, 0, 0]] * RANKS, dtype=torch.int32, device=device)
    shared = [row.data_ptr() for rows in (data, flags, slots) for row in rows]
    tables = torch.tensor([[*shared, state.data_ptr()] for state in states], device=device)
    unfused = "residual_in residual_out norm_out quant_out scale_out rms_gamma rms_eps"
    fusion = partial(
        find(module, "trtllm_allreduce_fusion"),
        world_size=RANKS,
        token_num=1,
        hidden_dim=sources.shape[1],
        launch_with_pdl=pdl,
        trigger_completion_at_end=True,
        fp32_acc=False,
        pattern_code=find(module, "AllReduceFusionPattern.kAllReduce"),
        use_oneshot=True,
        **dict.fromkeys([*unfused.split(), "scale_factor", "layout_code"]),
    )
    find(module, "get_trtllm_comm_module")()

    def call(rank: int, _keep: object = (data, flags, slots, states)) -> None:
        buffers = {"allreduce_in": sources[rank], "allreduce_out": outputs[rank]}
        fusion(world_rank=rank, workspace_ptrs=tables[rank], **buffers)

    return [partial(call, rank) for rank in range(RANKS)]
