"""The cases that test NICs: first that they did, then the ports and the speeds."""

from collections.abc import Iterator

from commval.baselines.floors import at_least
from commval.evidence.model import CaseResult
from commval.judge.advice.next_steps import REPORT_A_BUG
from commval.judge.bounds import Bounds, thresholds_for
from commval.judge.checks.nic_ports import check_ports
from commval.judge.checks.nic_speed import SlowNics
from commval.judge.model.candidate import CandidateFinding, blameless
from commval.judge.model.nics import Nics
from commval.judge.model.observation import Note, Observation, ShownNics, Unjudged, Untested
from commval.judge.model.run import BANDWIDTH_BOUND_BYTES, LARGE_BYTES, GroupRun, PlannedCase
from commval.judge.stats.alone import Side
from commval.judge.words import clipped, listed
from commval.report.model import FindingKind, NicSpeed


def check_network(run: GroupRun) -> Iterator[Observation]:
    for planned in run.cases.values():
        if not planned.workload.traits.needs_nics:
            continue
        surveys = []
        for result in planned.results:
            nics = result.rails and Nics(run.roster, result.rails)
            if mistake := _wrong_path(run, planned, result):
                yield from (Untested(planned.key, "it did not run over RDMA"), mistake)
            elif not nics or (reason := _gap(run, result, nics)):
                reason = reason if nics else "no transfers were reported"
                yield Untested(planned.key, str(reason))
                message = f"Not every NIC was tested: {reason}."
                yield blameless(
                    FindingKind.NOT_TESTED, message, f"Run again. {REPORT_A_BUG}", planned.key
                )
            else:
                surveys.append(nics)
                yield from _judged(run, planned, nics)
        if surveys:
            yield ShownNics(planned.key, _shown(surveys))


def _wrong_path(run: GroupRun, planned: PlannedCase, result: CaseResult) -> CandidateFinding | None:
    wrong = [name for name in result.transports if name == "NET/Socket" or name[:4] != "NET/"]
    if not (run.on_gpus and wrong):
        return None
    if run.plan.share_gpu:
        next_step = "Give each rank a GPU of its own, on two machines or more."
    elif "NET/Socket" in wrong:
        next_step = (
            "Give the workers their RDMA devices and NCCL's network plugin, and remove any "
            "NCCL_NET=Socket or NCCL_IB_DISABLE=1."
        )
    else:
        next_step = "Run it on two machines or more, and remove any NCCL_HOSTID."
    path = listed("TCP sockets" if name == "NET/Socket" else name for name in wrong)
    message = f"{planned.workload.type} ran over {path}, so the RDMA NICs were not tested."
    mistake = blameless(FindingKind.SETUP_ERROR, message, next_step, planned.key)
    mistake.excuses = {planned.key}
    mistake.finding.log_excerpt = result.log_excerpt and clipped(result.log_excerpt)
    return mistake


def _gap(run: GroupRun, result: CaseResult, nics: Nics) -> str | None:
    ranks = set(range(run.roster.size))
    if unproven := ranks - nics.names.keys() if result.transports else ranks:
        return f"nothing shows which NIC carried the data of {run.roster.names(unproven)}"
    senders, receivers = ({each[end] for each in nics.transfers} for end in (0, 1))
    if idle := ranks - (senders & receivers):
        return f"{run.roster.names(idle)} did not both send and receive"
    return None


def _judged(run: GroupRun, planned: PlannedCase, nics: Nics) -> Iterator[Observation]:
    coarse = not run.on_gpus or planned.moved_bytes < BANDWIDTH_BOUND_BYTES
    seen = list(check_ports(run, planned.key, nics))
    if not (run.on_gpus and run.plan.share_gpu):
        seen += SlowNics(planned.key, nics, coarse=coarse).observations()
    for each in seen:
        # Between racks, a bad NIC slows every collective.
        if isinstance(each, CandidateFinding) and each.on_network and not run.plan.one_clique:
            each.excuses = {case.key for case in run.cases.values() if case.uses_nccl}
        yield each
    if not run.on_gpus:
        return
    if len(nics.staged) == len(nics.names):
        yield Note("The NICs' data went through host memory, without GPUDirect RDMA.")
    has_bound = thresholds_for(run, planned) or Bounds(run).own_baselines(planned)
    if at_least(planned.moved_bytes, LARGE_BYTES) and not (nics.capacity_gbps or has_bound):
        message = "The ports' rates could not be read, so a slow network would look the same."
        next_step = (
            f"Let the workers read /sys/class/infiniband, or give {planned.title} a threshold."
        )
        yield Unjudged(blameless(FindingKind.NOT_TESTED, message, next_step, planned.key))


def _shown(surveys: list[Nics]) -> list[NicSpeed]:
    """Each NIC's best transfer, in its worst round of a burn-in."""
    levels: dict[Side, float] = {}
    for nics in surveys:
        best: dict[Side, float] = {}
        for *pair, gbps in nics.transfers:
            for side in enumerate(map(int, pair)):
                best[side] = max(gbps, best.get(side, 0))
        levels = {side: min(gbps, levels.get(side, gbps)) for side, gbps in best.items()}
    nics = surveys[-1]
    return [
        NicSpeed(
            node=suspect.node,
            gpu=suspect.gpu or 0,
            rail=nics.rail_of[rank],
            nic=suspect.nic or "",
            send_gbps=levels[0, rank],
            receive_gbps=levels[1, rank],
            port_gbps=nics.capacity_gbps.get(rank),
        )
        for rank in sorted(nics.names)
        if (suspect := nics.suspect(rank))
    ]
