"""Which NVLinks are down or slow, by NVML, and whether that points to a tray or to a switch."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from commval.baselines.gpus import nvlink_of
from commval.evidence.model import GpuHealth
from commval.judge.advice.next_steps import CHECK_SWITCHES, pull
from commval.judge.checks.late_start import started_late, still_starting
from commval.judge.model.candidate import NOBODY, Blame, CandidateFinding, blameless, finding
from commval.judge.model.observation import Note, Observation
from commval.judge.model.readings import first_and_last
from commval.judge.model.roster import subject
from commval.judge.model.run import GroupRun
from commval.judge.words import counted, figure, listed
from commval.report.model import FindingKind

_SWITCH = "which points to a switch that they share."
# Cards have links only where someone fitted a bridge.
_BRIDGED = re.compile(r"PCI[eE]|\bNVL\b|RTX|GeForce|Quadro|TITAN|\bA[34]0\b")
# A cut-down part may list the whole chip's links, and has at most this share: 8 of an A800's 12.
_CUT_DOWN_SHARE = 2 / 3
_ROUNDING = 0.99


def check_links(run: GroupRun) -> Iterator[Observation]:
    readings = first_and_last(run)
    yield from _unlisted(run, readings.keys())
    starting = still_starting(run)
    readings = {rank: pair for rank, pair in readings.items() if rank not in starting}
    if not readings:
        return
    last = {rank: pair[1] for rank, pair in readings.items()}
    if late := [rank for rank, (first, end) in readings.items() if _active(end) > _active(first)]:
        yield from started_late(run, late, "Links were still training")
    never_up = not any(_active(each) for pair in readings.values() for each in pair)
    in_a_domain = any((each.cluster_uuid or "").strip("0-") for each in last.values())
    if never_up and not in_a_domain and len(last) == run.roster.size:
        yield _no_nvlink(run)
        return
    full = _fitted(run, readings)
    yield from _links_down(run, readings, full)
    yield from _slow_links(run, last)
    if unused := [
        rank for rank in last if full[rank] <= len(_active(last[rank])) < len(last[rank].links)
    ]:
        yield Note(
            f"Some links of {run.roster.names(unused)} are inactive. Cut-down and bridged GPUs "
            "list links that they never had, so these are not held against them."
        )


def ranks_short_of_links(run: GroupRun) -> set[int]:
    readings = first_and_last(run)
    full = _fitted(run, readings)
    return {rank for rank, (_, last) in readings.items() if len(_active(last)) < full[rank]}


def _active(reading: GpuHealth) -> set[int]:
    return {link.link for link in reading.links if link.active}


def _unlisted(run: GroupRun, with_links: Collection[int]) -> Iterator[Observation]:
    readings = (*run.evidence.health_before, *run.evidence.health_after)
    silent = {each.rank for each in readings if not each.error and not each.links}
    silent &= run.roster.ranks.keys()
    # A file holds whichever status commands someone ran.
    if not silent or run.plan.imported:
        return
    if with_links or (nvlink_of(run.roster.gpu_model) and run.has_own_gpus and run.plan.one_clique):
        message = f"NVML listed no NVLinks for {run.roster.names(silent)}, so none was checked."
        next_step = "Run nvidia-smi nvlink --status there."
        unlisted = blameless(FindingKind.NOT_TESTED, message, next_step, *run.health_keys)
        unlisted.unread = run.roster.parts_named(silent)
        yield unlisted
    else:
        yield Note("These GPUs report no NVLink, so no link was checked.")


def _no_nvlink(run: GroupRun) -> Observation:
    message = "No GPU has an active NVLink."
    if not run.plan.one_clique and _BRIDGED.search(run.roster.gpu_model or ""):
        return Note(message)
    next_step = "Check that NVLink is fitted and enabled, and that the fabric manager runs."
    mistake = blameless(FindingKind.SETUP_ERROR, message, next_step, *run.health_keys)
    mistake.excuses = run.everything
    return mistake


def _fitted(run: GroupRun, readings: dict[int, tuple[GpuHealth, GpuHealth]]) -> dict[int, int]:
    """How many links each GPU should have: its model's, else as many as its like show."""
    had = {rank: max(len(_active(each)) for each in pair) for rank, pair in readings.items()}
    by_model: dict[str, list[int]] = defaultdict(list)
    for rank in readings:
        by_model[run.roster.model(rank)].append(rank)
    full: dict[int, int] = {}
    for model, ranks in by_model.items():
        most = max(had[rank] for rank in ranks)
        shown = max(len(readings[rank][1].links) for rank in ranks)
        if nominal := nvlink_of(model):
            full |= dict.fromkeys(ranks, max(nominal.links, most))
        elif _BRIDGED.search(model):
            full |= {rank: had[rank] for rank in ranks}
        else:
            full |= dict.fromkeys(ranks, most if 0 < most <= shown * _CUT_DOWN_SHARE else shown)
    return full


def _links_down(
    run: GroupRun, readings: dict[int, tuple[GpuHealth, GpuHealth]], full: dict[int, int]
) -> Iterator[CandidateFinding]:
    roster = run.roster
    short = {rank: full[rank] - len(_active(last)) for rank, (_, last) in readings.items()}
    ever_up = {link for pair in readings.values() for each in pair for link in _active(each)}
    down: dict[int, set[int]] = {}
    for rank, (_, last) in readings.items():
        inactive = {link.link for link in last.links if not link.active}
        cut_down = full[rank] < len(last.links)
        down[rank] = (inactive & ever_up if cut_down else inactive) if short[rank] else set()
    # A link that drops under traffic ends the job, and so does a GPU with none.
    dropped = {
        rank
        for rank, (first, last) in readings.items()
        if _active(first) - _active(last) or not _active(last)
    }

    def candidate(
        message: str, blame: Blame, ranks: Collection[int], links: Iterable[int], missing: int
    ) -> CandidateFinding:
        numbers = [f"link {number}" for number in sorted(links)]
        fitted = max(full[rank] for rank in ranks)
        found = finding(
            FindingKind.LINK_DOWN,
            message + (f" Down: {listed(numbers)}." if numbers and missing < fitted else ""),
            pull(blame) if blame.suspects else CHECK_SWITCHES,
            blame,
            measured=fitted - missing,
            expected=fitted,
            unit="links",
            expected_from="the links that this GPU has",
        )
        return CandidateFinding(found, set(run.health_keys), fatal=not dropped.isdisjoint(ranks))

    common = min(short.values()) if len(short) == roster.size and not roster.one_of_many else 0
    shared = _on_most_nodes(run, down)
    by_switch = {rank: max(common, len(down[rank] & shared)) for rank in short}
    if showing := frozenset(rank for rank in short if by_switch[rank]):
        message = f"{roster.extent(showing)} lack the same links, {_SWITCH}"
        if common:
            lacking = f"{counted(common, 'link')} of {max(full.values())}"
            message = f"Every GPU is short of {lacking}, {_SWITCH}"
        links = shared or _union(down, [rank for rank in short if short[rank] == common])
        switch = candidate(message, NOBODY, showing, links, max(by_switch.values()))
        switch.shared_by = showing
        yield switch
    for blame, ranks in roster.split([rank for rank in short if short[rank] > by_switch[rank]]):
        worst = max(ranks, key=short.__getitem__)
        left = full[worst] - short[worst]
        active = f"only {left}" if left else "none"
        who = subject(blame, ranks, roster)
        message = f"{who} has {active} of its {full[worst]} NVLinks active."
        yield candidate(message, blame, ranks, _union(down, ranks), short[worst])


def _slow_links(run: GroupRun, last: dict[int, GpuHealth]) -> Iterator[CandidateFinding]:
    roster = run.roster
    nominal: dict[int, float] = {}
    slow: dict[int, dict[int, float]] = {}
    for rank, reading in last.items():
        if nvlink := nvlink_of(roster.model(rank)):
            nominal[rank] = nvlink.least_link_gbps
            rates = {link.link: link.rate_gbps for link in reading.links if link.active}
            least = nominal[rank] * _ROUNDING
            if under := {link: rate for link, rate in rates.items() if rate and rate < least}:
                slow[rank] = under

    def share(rank: int) -> float:
        lost = sum(1 - rate / nominal[rank] for rate in slow[rank].values())
        return 1 - lost / len(_active(last[rank]))

    def candidate(who: str, blame: Blame, ranks: Collection[int]) -> CandidateFinding:
        worst = min(ranks, key=share)
        links = listed(f"link {link}" for link in sorted({n for rank in ranks for n in slow[rank]}))
        rate, whole = min(slow[worst].values()), nominal[worst] * len(_active(last[worst]))
        found = finding(
            FindingKind.LINK_DOWN,
            f"{who} NVLinks at {figure(rate)} GB/s, under the nominal {figure(nominal[worst])}: "
            f"{links}.",
            pull(blame),
            blame,
            measured=whole * share(worst),
            expected=whole,
            unit="GB/s",
            expected_from="the nominal rate of this GPU's links",
        )
        shared_by = frozenset(() if blame.suspects else ranks)
        return CandidateFinding(found, set(run.health_keys), topic="rate", shared_by=shared_by)

    shared = _on_most_nodes(run, {rank: set(links) for rank, links in slow.items()})
    if alike := [rank for rank in slow if slow[rank].keys() <= shared]:
        yield candidate(f"{roster.extent(alike)} run", NOBODY, alike)
    for blame, ranks in roster.split(slow.keys() - set(alike)):
        yield candidate(f"{subject(blame, ranks, roster)} runs", blame, ranks)


def _union(down: dict[int, set[int]], ranks: Collection[int]) -> set[int]:
    return {link for rank in ranks for link in down[rank]}


def _on_most_nodes(run: GroupRun, by_rank: dict[int, set[int]]) -> set[int]:
    """Links of one number all end in one switch."""
    lacking: dict[int, list[int]] = defaultdict(list)
    for rank, links in by_rank.items():
        for link in links:
            lacking[link].append(rank)
    return {link for link, ranks in lacking.items() if run.roster.is_widespread(ranks)}
