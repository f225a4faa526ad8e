"""One cause gives one finding: merges candidates, and lets each cause absorb its consequences."""

import math
from collections.abc import Iterable, Set

from commval.judge.model.candidate import SLOWNESS, CandidateFinding, CaseKey, Part
from commval.judge.model.run import GroupRun
from commval.judge.words import counted, listed
from commval.report.model import Finding, FindingKind, Scope, Suspect, Verdict

Kind = FindingKind
_NVML = frozenset({Kind.LINK_DOWN, Kind.LINK_ERRORS, Kind.FABRIC_UNHEALTHY})
_SOURCES = frozenset({Kind.GPU_FAULT, Kind.LINK_DOWN, Kind.LINK_ERRORS})
_MEASURED = SLOWNESS | {Kind.LINK_DOWN}
_EXCUSABLE = SLOWNESS | {Kind.HANG, Kind.CRASH, Kind.TRANSPORT_FALLBACK}
# Of several findings on one part, the earliest here speaks for all.
_PRECEDENCE = [
    Kind.DATA_CORRUPTION,
    Kind.GPU_FAULT,
    Kind.LINK_DOWN,
    Kind.LINK_ERRORS,
    Kind.FABRIC_UNHEALTHY,
    Kind.HANG,
    Kind.TRANSPORT_FALLBACK,
    Kind.LOW_BANDWIDTH,
    Kind.HIGH_LATENCY,
    Kind.MISSING_NODES,
    Kind.SETUP_ERROR,
    Kind.CRASH,
    Kind.LIBRARY_FAULT,
    Kind.NOT_TESTED,
]
_SCOPES = [Scope.NODE, Scope.GPU, Scope.PAIR, Scope.GROUP]
# A collective may lose somewhat more than its slowest member does.
_COLLECTIVE_SLACK = 0.8
_LINK_SLACK = 0.95
_FIND_THE_SOURCE = (
    "Pull no tray yet. Look for other Xids in every node's kernel log, and in the fabric "
    "manager's log, to find where the errors began."
)
_MAX_MESSAGE = 1200


def order(finding: Finding) -> tuple[int, int]:
    return _PRECEDENCE.index(finding.kind), _SCOPES.index(finding.scope)


def boil_down(candidates: Iterable[CandidateFinding]) -> list[CandidateFinding]:
    kept: list[CandidateFinding] = []
    causes = _without_aftermath(_without_echoes(_narrowed(sorted(candidates, key=_rank))))
    distinct = _merged(_excused(causes))
    for candidate in sorted(distinct, key=lambda candidate: order(candidate.finding)):
        candidate.echo = False
        cause = next((each for each in kept if _absorbs(each, candidate)), None)
        if cause is None or candidate.given:
            kept.append(candidate)
            continue
        cause.cases |= candidate.cases
        first, other = cause.finding, candidate.finding
        first.log_excerpt = first.log_excerpt or other.log_excerpt
        sized = first.kind in _MEASURED and first.measured is not None
        follows = other.kind in SLOWNESS and (
            (sized and bool(first.suspects) != bool(other.suspects))
            or (other.suspects and cause.shared_by)
        )
        news = other.kind is not first.kind or (
            first.kind in _SOURCES and cause.topic != candidate.topic
        )
        if news and not follows and len(first.message) < _MAX_MESSAGE:
            first.message += f" Also: {other.message}"
    return kept


def _rank(candidate: CandidateFinding) -> tuple[object, ...]:
    """The same order whichever check ran first: by kind, then by where it first showed."""
    places = [index if index >= 0 else math.inf for index, _ in candidate.cases]
    found = candidate.finding
    parts = [(len(each.node), each.node, each.rank or 0) for each in found.suspects]
    return order(found), not candidate.given, min(places, default=math.inf), parts, found.message


def _absorbs(cause: CandidateFinding, effect: CandidateFinding) -> bool:
    if cause.of_host or (effect.of_host and cause.kind is not Kind.GPU_FAULT):
        return False
    if cause.on_network or effect.on_network:
        same_rail = cause.topic == effect.topic and not cause.finding.suspects
        inside = bool(effect.finding.suspects) and explains(cause.finding, effect.finding)
        return cause.on_network and effect.on_network and (inside or same_rail)
    same_calls = cause.kind in SLOWNESS and effect.kind is Kind.HIGH_LATENCY
    if same_calls and effect.cases <= cause.cases:
        return True
    if effect.unread:
        named = _parts(cause.finding)
        failed = cause.kind in _SOURCES
        return failed and all({(node, gpu), (node, None)} & named for node, gpu in effect.unread)
    if effect.shared_by and cause.finding.suspects:
        return False
    return _slowed_by_switch(cause, effect) or explains(cause.finding, effect.finding)


def _slowed_by_switch(cause: CandidateFinding, effect: CandidateFinding) -> bool:
    """GPUs that lost links to a switch are slower than the rest, by as much as they lost."""
    if effect.kind is not Kind.LOW_BANDWIDTH or not effect.ranks:
        return False
    lost = _speed_share(cause.finding) if cause.kind is Kind.LINK_DOWN else 0
    return effect.ranks <= cause.shared_by and _speed_share(effect.finding) >= lost * _LINK_SLACK


def _narrowed(candidates: list[CandidateFinding]) -> list[CandidateFinding]:
    """A message that names only its node is about the GPU that other evidence names there."""
    exact = [
        each.finding
        for each in candidates
        if each.finding.scope is Scope.GPU and each.kind in _SOURCES
        if not (each.echo or each.on_network)
    ]
    for found in (each.finding for each in candidates if each.gpu_unknown and not each.echo):
        for other in exact:
            inside = {(each.node, None) for each in other.suspects} == _parts(found)
            if inside and (other.kind is Kind.GPU_FAULT) == (found.kind is Kind.GPU_FAULT):
                found.scope, found.suspects = other.scope, list(other.suspects)
    return candidates


def _without_echoes(candidates: list[CandidateFinding]) -> list[CandidateFinding]:
    """When one GPU fails, all that were talking to it report errors."""
    echoes = [candidate for candidate in candidates if candidate.echo]
    sources = [each for each in candidates if each.kind in _SOURCES and not each.echo]
    sources = sorted((each for each in sources if not each.on_network), key=lambda e: not e.fatal)
    sources += [
        each
        for each in candidates
        if each.peer_lost or (each.given and each.kind is Kind.SETUP_ERROR)
    ]
    nodes = sorted({suspect.node for candidate in echoes for suspect in candidate.finding.suspects})
    everywhere = any(not candidate.finding.suspects for candidate in echoes)
    if not echoes or not (sources or len(nodes) > 1 or (everywhere and len(echoes) > 1)):
        return candidates
    cause = (sources or echoes)[0]
    where = f" on {listed(nodes)}" if nodes and not everywhere else ""
    cause.cases.update(*(candidate.cases for candidate in echoes))
    found = cause.finding
    found.log_excerpt = found.log_excerpt or echoes[0].finding.log_excerpt
    found.message += f" Errors that a failing peer also causes were seen{where}."
    cause.echo = False
    cause.fatal |= found.kind in _SOURCES and any(candidate.fatal for candidate in echoes)
    if not sources:
        found.scope, found.suspects, found.next_step = Scope.GROUP, [], _FIND_THE_SOURCE
    return [candidate for candidate in candidates if not candidate.echo]


def _without_aftermath(candidates: list[CandidateFinding]) -> list[CandidateFinding]:
    """After a fatal fault every rank dies or waits, in no telling order, and none starts again."""
    cause = next((candidate for candidate in candidates if candidate.fatal), None)
    if cause is None:
        return candidates
    effects = [
        each
        for each in candidates
        if (each.aftermath or each.kind in (Kind.HANG, Kind.CRASH)) and not each.given
    ]
    for effect in effects:
        cause.cases |= effect.cases
        cause.finding.log_excerpt = cause.finding.log_excerpt or effect.finding.log_excerpt
    if any(effect.kind in (Kind.HANG, Kind.CRASH) for effect in effects):
        cause.finding.message += " The job then broke, as it does after such a fault."
    return [candidate for candidate in candidates if candidate not in effects]


def explains(cause: Finding, effect: Finding) -> bool:
    if effect.kind.verdict is Verdict.INCONCLUSIVE and effect.kind is not Kind.CRASH:
        return False
    if cause.kind.verdict is Verdict.INCONCLUSIVE and cause.kind is not effect.kind:
        return False
    if effect.suspects:
        inside = [any(_holds(part, each) for part in cause.suspects) for each in effect.suspects]
        narrower = effect.scope is Scope.PAIR and cause.scope is not Scope.PAIR
        return any(inside) if narrower else all(inside)
    slow_part = effect.kind in SLOWNESS and cause.kind is Kind.LOW_BANDWIDTH
    lost_links = effect.kind is Kind.LOW_BANDWIDTH and cause.kind is Kind.LINK_DOWN
    if cause.suspects and cause.measured is not None and (slow_part or lost_links):
        return _speed_share(effect) >= _speed_share(cause) * _COLLECTIVE_SLACK
    if cause.kind is effect.kind:
        # Links that every GPU lacks are a fault of their own, beside one GPU's further loss.
        named = bool(cause.suspects) or effect.kind is Kind.LINK_ERRORS
        return named and effect.kind is not Kind.LINK_DOWN
    if effect.kind in _NVML:
        return cause.kind in _NVML and not cause.suspects
    if effect.kind is Kind.CRASH:
        return cause.kind in _NVML or cause.kind is Kind.HANG
    return cause.kind in _NVML and effect.kind in _EXCUSABLE


def doubt_own_kernels(
    run: GroupRun, candidates: list[CandidateFinding], untested: Set[CaseKey]
) -> None:
    """If only our kernels fail, everywhere at once, the likeliest culprit is our kernels."""
    troubled = {key for candidate in candidates for key in candidate.cases} | untested
    doubted = {
        key
        for candidate in candidates
        if candidate.kind.verdict is Verdict.FAILED or candidate.excuses
        for key in candidate.cases
    }
    nccl = {planned.key for planned in run.cases.values() if planned.uses_nccl}
    nccl_is_clean = bool(nccl - untested) and nccl.isdisjoint(doubted)
    if not nccl_is_clean or not run.health_keys or run.health_keys & troubled:
        return
    for candidate in candidates:
        found = candidate.finding
        if found.kind.verdict is Verdict.INCONCLUSIVE or found.suspects or found.kind in _NVML:
            continue
        if candidate.cases and all(_is_own_kernel(run, key) for key in candidate.cases):
            found.kind = Kind.NOT_TESTED
            found.message = (
                "Only commval's own kernels failed, on the whole group, while NCCL and NVML "
                f"were clean, so this is not held against the hardware. {found.message}"
            )
            found.next_step = (
                "Run the same spec on another group. If it fails there too, "
                "report it to commval's maintainers with this report."
            )


def _is_own_kernel(run: GroupRun, key: CaseKey) -> bool:
    if planned := run.planned(key):
        return planned.case.own_kernel
    cases = [each.case for each in run.cases.values() if each.workload.index == key[0]]
    return bool(cases) and all(case.own_kernel for case in cases)


def _excused(candidates: list[CandidateFinding]) -> list[CandidateFinding]:
    """Without what a set-up mistake, a fallback or a dead process accounts for."""
    excusers = [candidate for candidate in candidates if candidate.excuses or candidate.not_ready]
    excusers.sort(key=lambda candidate: candidate.kind.verdict.severity)
    crashes = [
        candidate
        for candidate in candidates
        if candidate.kind is Kind.CRASH and candidate.finding.suspects
    ]
    kept = []
    for candidate in candidates:
        cause = None
        if candidate.kind in _EXCUSABLE and not candidate.given:
            cause = next((each for each in excusers if _excuses(each, candidate)), None)
        if cause is None and candidate.kind is Kind.HANG:
            cause = next((each for each in crashes if _waited_for(each, candidate)), None)
        if cause is None:
            kept.append(candidate)
        else:
            cause.cases |= candidate.cases
    return [candidate for candidate in kept if candidate.cases or not candidate.not_ready]


def _excuses(cause: CandidateFinding, effect: CandidateFinding) -> bool:
    if cause.not_ready:
        parts = _parts(effect.finding)
        at_one_end = effect.finding.scope is Scope.PAIR and bool(parts & cause.not_ready)
        slowed = effect.kind in SLOWNESS or effect.kind is Kind.TRANSPORT_FALLBACK
        return slowed and (parts <= cause.not_ready or at_one_end)
    only_slows = cause.kind is Kind.TRANSPORT_FALLBACK or cause.on_network
    if only_slows and effect.kind not in SLOWNESS:
        return False
    return bool(effect.cases) and all(
        key in cause.excuses or (key[0], None) in cause.excuses for key in effect.cases
    )


def _waited_for(crash: CandidateFinding, hang: CandidateFinding) -> bool:
    same_workload = {index for index, _ in crash.cases} & {index for index, _ in hang.cases}
    dead = crash.finding.suspects
    return bool(same_workload) and all(suspect in dead for suspect in hang.finding.suspects)


def _merged(candidates: list[CandidateFinding]) -> list[CandidateFinding]:
    alike: dict[object, list[CandidateFinding]] = {}
    for candidate in candidates:
        suspects = tuple((each.node, each.rank) for each in candidate.finding.suspects)
        key = id(candidate) if candidate.given else (candidate.kind, candidate.topic, suspects)
        alike.setdefault(key, []).append(candidate)
    merged = []
    for same in alike.values():
        worst = min(same, key=lambda candidate: _speed_share(candidate.finding))
        worst.fatal = any(candidate.fatal for candidate in same)
        worst.cases = {key for candidate in same for key in candidate.cases}
        excerpts = (candidate.finding.log_excerpt for candidate in (worst, *same))
        worst.finding.log_excerpt = next(filter(None, excerpts), None)
        if worst.kind in SLOWNESS and len(same) > 1 and len(worst.cases) > 1:
            worst.finding.message += (
                f" {counted(len(worst.cases) - 1, 'other case')} fell short too."
            )
        merged.append(worst)
    return merged


def _parts(finding: Finding) -> set[Part]:
    return {(each.node, each.gpu) for each in finding.suspects}


def _holds(part: Suspect, other: Suspect) -> bool:
    return part.node == other.node and (part.gpu is None or part == other)


def _speed_share(finding: Finding) -> float:
    if finding.kind not in _MEASURED or finding.measured is None or not finding.expected:
        return 1.0
    share = finding.measured / finding.expected
    return 1 / share if finding.kind is Kind.HIGH_LATENCY and share else share
