"""Which NVLinks are down or slow, by NVML, and whether that points to a tray or to a switch."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import median_high

from commval.baselines.gpus import nvlink_of
from commval.evidence.model import Aspect, GpuHealth
from commval.judge.checks.fabric import started_late, still_starting
from commval.judge.checks.faults import cause_of
from commval.judge.checks.switch_side import blame_links
from commval.judge.model.fact import Fact, Figures, Role, fact, phrase
from commval.judge.model.observation import Note, Observation
from commval.judge.model.parts import Part
from commval.judge.model.run import GroupRun
from commval.words import listed

_MOST_LINKS = 128
# Cards have links only where someone fitted a bridge.
_BRIDGED = re.compile(r"PCI[eE]|\bNVL\b|RTX|GeForce|Quadro|TITAN|\bA[34]0\b")
# A cut-down part may list the whole chip's links, and has at most this share: 8 of an A800's 12.
_CUT_DOWN_SHARE = 2 / 3
_ROUNDING = 0.99

_Readings = dict[Part, tuple[GpuHealth, GpuHealth]]


def check_links(run: GroupRun) -> Iterator[Observation]:
    yield from _unlisted(run)
    # An unsettled GPU may bear out a shared fault, unless its whole tray has yet to come up.
    linked = _linked_nodes(run)
    starting = still_starting(run) - {gpu for gpu in run.unsettled if gpu.node in linked}
    if not (readings := {gpu: pair for gpu, pair in run.links.items() if gpu not in starting}):
        return
    last = {gpu: pair[1] for gpu, pair in readings.items()}
    if late := [gpu for gpu, (first, end) in readings.items() if _active(end) > _active(first)]:
        yield from started_late(run, late, "Links were still training")
    never_up = not any(_active(each) for pair in readings.values() for each in pair)
    in_a_domain = any(each.domain for each in last.values())
    if never_up and not in_a_domain and (len(last) == run.roster.size or run.plan.is_passive):
        needs_none = run.plan.is_passive or not run.plan.one_clique
        if needs_none and _BRIDGED.search(run.roster.gpu_model or ""):
            yield Note("No GPU has an active NVLink.")
        else:
            yield fact("no-nvlink", run.health_keys).excusing(run.everything)
        return
    full = _fitted(run, readings)
    if untrained := _without_fabric_manager(run):
        yield Note(
            f"No NVLink is up on {listed(sorted(untrained))}, as happens until the fabric manager "
            "has started. If it runs and they stay down, analyze nvidia-smi nvlink --status alone."
        )
    trained = {gpu: pair for gpu, pair in readings.items() if gpu.node not in untrained}
    yield from _links_down(run, trained, full)
    yield from _slow_links(run, last)
    if unused := [gpu for gpu, e in last.items() if full[gpu] <= len(_active(e)) < len(e.links)]:
        yield Note(
            f"Some links of {run.roster.names(unused)} are inactive. Cut-down and bridged GPUs "
            "list links that they never had, so these are not held against them."
        )


def gpus_short_of_links(run: GroupRun) -> set[Part]:
    full = _fitted(run, run.links)
    return {gpu for gpu, (_, last) in run.links.items() if len(_active(last)) < full[gpu]}


def _active(reading: GpuHealth) -> set[int]:
    return {link.link for link in reading.links if link.active}


def _without_fabric_manager(run: GroupRun) -> set[str]:
    """The HGX nodes that have no link up, and whose fabric manager is not there to bring one up."""
    faults = (e for e in run.all_faults if (cause := cause_of(e)) and cause.keeps_links_down)
    nodes = {node for each in faults for node in each.nodes or run.roster.nodes_of(each.ranks)}
    return (nodes & run.hgx_nodes) - _linked_nodes(run)


def _linked_nodes(run: GroupRun) -> set[str]:
    return {gpu.node for gpu, pair in run.links.items() if any(map(_active, pair))}


def _unlisted(run: GroupRun) -> Iterator[Observation]:
    silent = [g for g, read in run.readings.items() if not all(e.error or e.links for e in read)]
    if not (silent and run.shows(Aspect.ALL_READINGS)):
        return
    if run.links or (nvlink_of(run.roster.gpu_model) and run.has_own_gpus and run.plan.one_clique):
        yield fact("links-unlisted", run.health_keys, run.roster.shared(silent), role=Role.UNREAD)
    else:
        yield Note("These GPUs report no NVLink, so no link was checked.")


def _fitted(run: GroupRun, readings: _Readings) -> dict[Part, int]:
    """How many links each GPU should have: its model's, else as many as its like show."""
    had = {gpu: max(len(_active(each)) for each in pair) for gpu, pair in readings.items()}
    by_model: dict[tuple[str, int], list[Part]] = defaultdict(list)
    for gpu, (_, last) in readings.items():
        model = run.roster.models[gpu]
        by_model[model, 0 if model else len(last.links)].append(gpu)
    full: dict[Part, int] = {}
    for (model, _), gpus in by_model.items():
        most = max(had[gpu] for gpu in gpus)
        shown = max(len(readings[gpu][1].links) for gpu in gpus)
        if nominal := nvlink_of(model):
            full |= dict.fromkeys(gpus, max(nominal.links, most))
        elif _BRIDGED.search(model):
            full |= {gpu: had[gpu] for gpu in gpus}
        else:
            full |= dict.fromkeys(gpus, most if 0 < most <= shown * _CUT_DOWN_SHARE else shown)
    return full


def _links_down(run: GroupRun, readings: _Readings, full: dict[Part, int]) -> Iterator[Fact]:
    roster = run.roster
    short = {gpu: full[gpu] - len(_active(last)) for gpu, (_, last) in readings.items()}
    ever_up = {link for pair in readings.values() for each in pair for link in _active(each)}
    down: dict[Part, set[int]] = {}
    for gpu, (_, last) in readings.items():
        wired = ever_up if full[gpu] < len(last.links) else set(range(full[gpu]))
        down[gpu] = wired - _active(last)
    counted = (gpu for gpu, (_, last) in readings.items() if any(e.link < 0 for e in last.links))
    down |= _named({gpu: short[gpu] for gpu in counted})
    # A link that drops under traffic ends the job, and so does a GPU with none.
    dropped = {
        gpu
        for gpu, (first, last) in readings.items()
        if _active(first) - _active(last) or not _active(last)
    }

    dead = [gpu for gpu, (_, last) in readings.items() if not _active(last)]
    for blame in blame_links(run, {gpu: down[gpu] for gpu in down if short[gpu]}, dead):
        fitted, missing = max(full[g] for g in blame.gpus), max(short[g] for g in blame.gpus)
        problem = "links-down"
        if blame.switch is not None:
            missing = median_high(len(down[gpu] & blame.links) for gpu in blame.gpus)
            is_all = roster.is_everyone(blame.gpus) and not blame.parts
            problem = "all-short-of-links" if is_all else "shared-links-down"
        yield fact(
            problem,
            run.health_keys,
            blame,
            figures=Figures(fitted - missing, fitted, "links", "the links that this GPU has"),
            fatal=not dropped.isdisjoint(blame.gpus),
            follows_links=True,
            full=fitted,
            count=missing,
            active=f"only {fitted - missing}" if missing < fitted else "none",
            down=phrase("which-are-down") if blame.link_numbers and missing < fitted else "",
        )


def _named(lost: dict[Part, int]) -> dict[Part, set[int]]:
    """Negative numbers for links that are only counted.

    A GPU is taken to lack the links of any in its tray or position that lacks as many or fewer.
    """
    counts: dict[object, Counter[int]] = defaultdict(Counter)
    for gpu, count in lost.items():
        counts[gpu.node][count] += 1
        counts[gpu.gpu][count] += 1
    named = {}
    for place, (gpu, count) in enumerate(lost.items(), start=1):
        others = counts[gpu.node] + counts[gpu.gpu] - Counter({count: 2})
        common, own = max((n for n in others if n <= count), default=0), place * _MOST_LINKS
        named[gpu] = {-1 - n for n in (*range(common), *range(own, own + count - common))}
    return named


def _slow_links(run: GroupRun, last: dict[Part, GpuHealth]) -> Iterator[Fact]:
    roster = run.roster
    nominal: dict[Part, float] = {}
    slow: dict[Part, dict[int, float]] = {}
    for gpu, reading in last.items():
        if nvlink := nvlink_of(roster.models[gpu]):
            nominal[gpu] = nvlink.least_link_gbps
            rates = {link.link: link.rate_gbps for link in reading.links if link.active}
            least = nominal[gpu] * _ROUNDING
            if under := {link: rate for link, rate in rates.items() if rate and rate < least}:
                slow[gpu] = under

    def figures(gpu: Part) -> Figures:
        whole = nominal[gpu] * len(_active(last[gpu]))
        lost = sum(nominal[gpu] - rate for rate in slow[gpu].values())
        return Figures(whole - lost, whole, "GB/s", "the nominal rate of this GPU's links")

    for blame in blame_links(run, {gpu: links.keys() for gpu, links in slow.items()}):
        worst = min(blame.gpus, key=lambda gpu: figures(gpu).share)
        yield fact(
            "slow-links",
            run.health_keys,
            blame,
            topic="rate",
            follows_links=True,
            figures=figures(worst),
            verb="runs" if blame.switch is None else "run",
            rate=min(slow[worst].values()),
            nominal=float(nominal[worst]),
        )
