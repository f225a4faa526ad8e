"""What the circumstances of a fact say about it: the path, heat, and whose code it showed in."""

from collections.abc import Set
from dataclasses import replace

from commval.evidence.model import FaultKind
from commval.judge.model.fact import SLOWNESS, CaseKey, Fact, Path, Role, phrase
from commval.judge.model.nics import Nics
from commval.judge.model.run import GroupRun, is_too_hot
from commval.report.model import FindingKind as Kind

_BREAKAGES = frozenset({Kind.DATA_CORRUPTION, Kind.HANG})


def beside_a_job(run: GroupRun, facts: list[Fact]) -> list[Fact]:
    """In a passive reading, an echo without a source may be of a neighbour that only reboots."""
    if not run.plan.is_passive or any(each.is_source for each in facts):
        return facts

    def doubt(echo: Fact) -> Fact:
        blame = run.roster.shared(echo.blame.gpus)
        return replace(echo, role=Role.CAUSE, blame=blame, topic="echo").remark("maybe-a-neighbour")

    return [doubt(each) if each.role is Role.ECHO else each for each in facts]


def on_its_path(run: GroupRun, fact: Fact) -> Fact:
    """A fault in a test of the NICs never touched NVLink, and one between racks need not have."""
    of_nics = {each.index for each in run.plan.workloads if each.traits.needs_nics}
    if fact.kind not in SLOWNESS | _BREAKAGES or fact.path is not Path.NVLINK:
        return fact
    if not (fact.cases and fact.workloads <= of_nics):
        crossed = not run.plan.one_clique and len(run.plan.nodes) > 1 and not fact.alone_on
        unplaced = fact.role is Role.CAUSE and not fact.blame.parts
        return fact.remark("over-a-network") if crossed and unplaced else fact
    blame, surveys = fact.blame, (each.rails for all in run.results.values() for each in all)
    if survey := next(filter(None, surveys), None):
        nics = Nics(run.roster, survey)
        parts = (p if p.rank is None else nics.suspect(p.rank) for p in blame.parts)
        blame = replace(blame, parts=tuple(parts))
    # Both ends of a stalled transfer fall behind.
    if fact.kind is Kind.HANG and len(blame.nodes) > 1:
        blame = replace(blame, one_of_them=True)
    path = Path.NETWORK if fact.kind in SLOWNESS else fact.path
    return replace(fact, blame=blame, path=path).remark("on-the-nics")


def in_context(run: GroupRun, causes: list[Fact], untested: Set[CaseKey]) -> list[Fact]:
    """Call it once causes have absorbed their effects: a real fault shows in other code too."""
    troubled = {key for each in causes for key in each.cases} | untested
    causes = [
        each if each.role is Role.GIVEN else _with_heat(run, in_a_library(run, each, troubled))
        for each in causes
    ]
    doubted = {key for each in causes if each.fails or each.excuses for key in each.cases}
    nccl = {planned.key for planned in run.cases.values() if planned.uses_nccl}
    nvml_is_clean = run.health_keys and run.health_keys.isdisjoint(troubled)
    if not (nvml_is_clean and nccl - untested and nccl.isdisjoint(doubted)):
        return causes
    return [e.remark("only-own-kernels") if _only_in_own_kernels(run, e) else e for e in causes]


def _only_in_own_kernels(run: GroupRun, fact: Fact) -> bool:
    """If only our kernels fail, everywhere at once, the likeliest culprit is our kernels."""

    def is_own_kernel(key: CaseKey) -> bool:
        named = [each for each in run.cases.values() if each.key == key]
        cases = named or [each for each in run.cases.values() if each.key[0] == key[0]]
        return bool(cases) and all(each.case.own_kernel for each in cases)

    of_traffic = fact.kind not in (Kind.LINK_DOWN, Kind.LINK_ERRORS, Kind.FABRIC_UNHEALTHY)
    names_nobody = fact.fails and of_traffic and not fact.blame.parts
    return names_nobody and bool(fact.cases) and all(map(is_own_kernel, fact.cases))


def in_a_library(run: GroupRun, fact: Fact, troubled: Set[CaseKey]) -> Fact:
    """What only an inference library shows is held against that library, and against no node."""
    libraries = run.libraries
    if fact.kind is Kind.NOT_TESTED or not (fact.cases and fact.workloads <= libraries.keys()):
        return fact
    stalled = any(key in fact.cases and e.kind is FaultKind.STALL for key, e in run.faults)
    if fact.kind is Kind.SETUP_ERROR and not stalled:
        return fact
    versions = run.evidence.ranks[0].versions if run.evidence.ranks else {}
    names = sorted({libraries[index] for index in fact.workloads})
    types = {run.types[index] for index in fact.workloads}
    controls = {index for index in run.types.keys() - libraries if run.types[index] in types}
    controls -= {index for index, _ in troubled}
    return replace(fact, blame=replace(fact.blame, parts=())).remark(
        "only-a-library",
        names=names,
        versions=[f"{name} {versions.get(name, '')}".strip() for name in names],
        control=phrase("control-passed", types=sorted(types)) if controls else "",
    )


def _with_heat(run: GroupRun, fact: Fact) -> Fact:
    if fact.kind in SLOWNESS and fact.path is not Path.HOST:
        # Just after heat a GPU may still be throttled, which it was not when it was timed.
        readings = (*run.before.items(), *(() if run.plan.heat else run.after.items()))
        hot = {gpu for gpu, each in readings if is_too_hot(each.conditions)}
        # A collective is as slow as its slowest GPU.
        slow = set(fact.blame.gpus) if fact.blame.parts else hot
        if slow and slow <= hot:
            return fact.remark("slowed-by-heat", hosts=run.roster.nodes_of(slow))
    heated = {
        entry.heated
        for entry in run.evidence.workloads
        if entry.index in fact.workloads
        and (entry.faults or any(c.mismatches for c in entry.cases))
    }
    if fact.kind in _BREAKAGES and heated == {True}:
        # With the cases of heat, so that no cold run can clear it.
        return replace(fact, cases=fact.cases | run.heat_keys).remark("only-under-heat")
    return fact
