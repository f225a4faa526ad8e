"""The cases that test NICs: first that they did, then the ports and the speeds."""

from collections.abc import Iterator

from commval.baselines.floors import at_least
from commval.evidence.model import CaseResult
from commval.judge.bounds import Bounds, thresholds_for
from commval.judge.checks.nic_ports import check_ports
from commval.judge.checks.nic_speed import SlowNics
from commval.judge.model.fact import Fact, Path, Role, fact, phrase
from commval.judge.model.nics import Nics
from commval.judge.model.observation import Compared, Note, Observation, Untested
from commval.judge.model.run import BANDWIDTH_BOUND_BYTES, GroupRun, PlannedCase
from commval.judge.stats.alone import Side
from commval.limits import LARGE_BYTES
from commval.report.model import NicSpeed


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
                yield fact("nics-untested", [planned.key], reason=reason)
            else:
                surveys.append(nics)
                yield from _judged(run, planned, nics)
        if surveys:
            yield Compared(planned.key, {"nics": _shown(surveys)})


def _wrong_path(run: GroupRun, planned: PlannedCase, result: CaseResult) -> Fact | None:
    wrong = [name for name in result.transports if name == "NET/Socket" or name[:4] != "NET/"]
    if not (run.on_gpus and wrong):
        return None
    advice = "rdma-for-nics" if "NET/Socket" in wrong else "two-machines"
    return fact(
        "nics-bypassed",
        [planned.key],
        excerpt=result.log_excerpt,
        workload=planned.workload.type,
        transports=["TCP sockets" if name == "NET/Socket" else name for name in wrong],
        advice=phrase("own-gpus-and-machines" if run.plan.share_gpu else advice),
    ).excusing([planned.key])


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
    # Between racks, a bad NIC slows every collective.
    slowed = {e.key for e in run.cases.values() if e.uses_nccl and not run.plan.one_clique}
    for each in seen:
        yield (
            each.excusing(slowed) if isinstance(each, Fact) and each.path is Path.NETWORK else each
        )
    if not run.on_gpus:
        return
    if len(nics.staged) == len(nics.names):
        yield Note("The NICs' data went through host memory, without GPUDirect RDMA.")
    has_bound = thresholds_for(run, planned) or Bounds(run).own_baselines(planned)
    if at_least(planned.moved_bytes, LARGE_BYTES) and not (nics.capacity_gbps or has_bound):
        yield fact("port-rates-unread", [planned.key], role=Role.DOUBT, title=planned.title)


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
