"""Which NVLinks are down, by NVML, and whether that points to a tray or to a switch."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from commval.baselines.matching import is_model
from commval.evidence.model import GpuHealth
from commval.judge.advice.next_steps import CHECK_SWITCHES, pull
from commval.judge.candidate import NOBODY, Blame, CandidateFinding, blameless, finding
from commval.judge.observation import Note, Observation
from commval.judge.roster import subject
from commval.judge.run import GroupRun
from commval.judge.words import counted, listed
from commval.report.model import FindingKind

_LINKS = {"A100": 12, "H100": 18, "H200": 18, "B200": 18, "GB200": 18, "GB300": 18}
_SWITCH = "which points to a switch that they share."


def check_links(run: GroupRun) -> Iterator[Observation]:
    readings = [
        each
        for each in (*run.evidence.health_before, *run.evidence.health_after)
        if not each.error and each.rank in run.roster.ranks
    ]
    model = run.roster.gpu_model or ""
    fitted = next((count for name, count in _LINKS.items() if is_model(model, name)), 0)
    with_links = [reading for reading in readings if reading.links]
    if silent := {reading.rank for reading in readings if not reading.links}:
        if with_links or (fitted and run.has_own_gpus and run.plan.one_clique):
            message = f"NVML listed no NVLinks for {run.roster.names(silent)}, so none was checked."
            next_step = "Run nvidia-smi nvlink --status there."
            yield blameless(FindingKind.NOT_TESTED, message, next_step, *run.health_keys)
        else:
            yield Note("These GPUs report no NVLink, so no link was checked.")
    if with_links:
        full = max(fitted, *(len(reading.links) for reading in with_links))
        yield from _links_down(run, with_links, full)


def _links_down(run: GroupRun, readings: list[GpuHealth], full: int) -> Iterator[CandidateFinding]:
    roster = run.roster
    short: dict[int, int] = {}
    down: dict[int, set[int]] = {}
    for reading in readings:
        missing = full - sum(link.active for link in reading.links)
        if missing >= short.get(reading.rank, 0):
            short[reading.rank] = missing
            down[reading.rank] = {link.link for link in reading.links if not link.active}

    def candidate(
        message: str, blame: Blame, links: Iterable[int], missing: int
    ) -> CandidateFinding:
        numbers = [f"link {number}" for number in sorted(links)]
        found = finding(
            FindingKind.LINK_DOWN,
            message + (f" Down: {listed(numbers)}." if numbers else ""),
            pull(blame) if blame.suspects else CHECK_SWITCHES,
            blame,
            measured=full - missing,
            expected=full,
            unit="links",
            expected_from="the links that this GPU has",
        )
        return CandidateFinding(found, set(run.health_keys))

    common = min(short.values()) if len(short) == roster.size else 0
    shared = _down_on_most_nodes(run, down)
    by_switch = {rank: max(common, len(down[rank] & shared)) for rank in short}
    if common == full and not any(reading.cluster_uuid for reading in readings):
        message = "No GPU has an active NVLink."
        next_step = "Check that NVLink is fitted and enabled, and that the fabric manager runs."
        mistake = blameless(FindingKind.SETUP_ERROR, message, next_step, *run.health_keys)
        mistake.excuses = run.everything
        yield mistake
    elif showing := frozenset(rank for rank in short if by_switch[rank]):
        message = f"{roster.extent(showing)} lack the same links, {_SWITCH}"
        if common:
            message = f"Every GPU is short of {counted(common, 'link')} of {full}, {_SWITCH}"
        links = shared or _union(down, [rank for rank in short if short[rank] == common])
        switch = candidate(message, NOBODY, links, max(by_switch.values()))
        switch.shared_by = showing
        yield switch
    for blame, ranks in roster.split([rank for rank in short if short[rank] > by_switch[rank]]):
        missing = max(short[rank] for rank in ranks)
        active = "none" if missing == full else f"only {full - missing}"
        message = f"{subject(blame, ranks, roster)} has {active} of its {full} NVLinks active."
        yield candidate(message, blame, _union(down, ranks), missing)


def _union(down: dict[int, set[int]], ranks: Collection[int]) -> set[int]:
    return {link for rank in ranks for link in down[rank]}


def _down_on_most_nodes(run: GroupRun, down: dict[int, set[int]]) -> set[int]:
    """Links of one number all end in one switch."""
    lacking: dict[int, list[int]] = defaultdict(list)
    for rank, links in down.items():
        for link in links:
            lacking[link].append(rank)
    return {link for link, ranks in lacking.items() if run.roster.is_widespread(ranks)}
