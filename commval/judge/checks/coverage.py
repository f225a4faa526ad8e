"""The plan as a checklist: what was not tested never passes."""

from collections import defaultdict
from collections.abc import Iterator

from commval.evidence.model import Aspect, FaultKind
from commval.judge.advice.signatures import match_signature
from commval.judge.checks.faults import known_cause
from commval.judge.model.fact import CaseKey, Fact, fact, phrase
from commval.judge.model.observation import Note, Observation, Untested
from commval.judge.model.run import GroupRun, Origin
from commval.report.model import Verdict
from commval.words import sentence


def untrustworthy(run: GroupRun) -> Fact | None:
    """Why the evidence cannot be about this plan, in which case nothing in it is believed."""
    evidence, plan = run.evidence, run.plan
    named = {info.node for info in evidence.ranks}
    named.update(node for trial in evidence.isolation for node in trial.nodes)
    if evidence.version != plan.evidence_version:
        return fact("other-version", found=evidence.version, wanted=plan.evidence_version)
    if foreign := sorted(named - run.roster.nodes):
        return fact("foreign-nodes", hosts=foreign)
    if len(run.roster.ranks) != len(evidence.ranks):
        return fact("unplanned-ranks", last=run.roster.size - 1)
    return None


def check_coverage(run: GroupRun) -> Iterator[Observation]:
    if run.shows(Aspect.ATTENDANCE):
        yield from _attendance(run)
    unsupported: dict[str, list[CaseKey]] = defaultdict(list)
    unchecked, absent = {}, []
    gaps = {key for key, fault in run.faults if fault.kind is FaultKind.GAP}
    for key, planned in run.cases.items():
        if planned.results and (size := planned.worst.group_size):
            yield Note(
                f"This version of {planned.case.library} cannot cross nodes, so it ran in groups "
                f"of {size} within each node, and not in the groups that its cases' names give."
            )
        if planned.unsupported is not None:
            unsupported[planned.unsupported].append(key)
            yield Untested(key, planned.unsupported)
        elif not planned.results:
            absent.append(planned.title)
            yield Untested(key, "it did not finish")
        elif run.plan.heat and not (planned.heated or planned.case.library or key in run.heat_keys):
            absent.append(planned.title)
            yield Untested(key, "it did not finish under heat")
        elif not all(r.checked or r.mismatches for r in (*planned.results, *planned.heated)):
            yield Untested(key, "its data was not checked")
            if key not in gaps:
                unchecked[key] = planned.title
    yield from (_unsupported(run, *each) for each in unsupported.items())
    if unchecked:
        yield fact("unchecked", unchecked, count=len(unchecked), titles=list(unchecked.values()))
    if not run.interrupted:
        yield from _unexplained_gaps(run, absent)


def _attendance(run: GroupRun) -> Iterator[Fact]:
    roster, expected = run.roster, run.plan.ranks_per_node
    if not roster.ranks:
        if not run.interrupted and run.results:
            yield fact("no-ranks")
        return
    if absent := sorted(roster.nodes - roster.by_node.keys()):
        yield fact("absent-nodes", hosts=absent)
    if found := [f"{n} had {len(r)}" for n, r in roster.by_node.items() if len(r) != expected]:
        yield fact("uneven-ranks", count=expected, found=found)


def _unsupported(run: GroupRun, reason: str, keys: list[CaseKey]) -> Fact:
    values = {
        "count": len(keys),
        "types": [run.types[i] for i, _ in keys],
        "said": sentence(reason),
    }
    signature = match_signature(reason)
    if signature and signature.kind.verdict is Verdict.INCONCLUSIVE:
        return known_cause(signature, phrase("unsupported", **values), keys)
    return fact("unsupported", keys, **values)


def _unexplained_gaps(run: GroupRun, absent: list[str]) -> Iterator[Fact]:
    only_reads = len(run.types) == len(run.health_keys)
    has_commands = run.origin is Origin.COMMAND or any(each.command for each in run.plan.workloads)
    if absent:
        yield fact("unreported", count=len(absent), titles=absent)
    elif not run.evidence.complete:
        yield fact("unfinished")
    elif not (run.cases or only_reads or has_commands):
        yield fact("nothing-applies")
