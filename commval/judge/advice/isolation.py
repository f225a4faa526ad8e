"""Conclusions from running a failing workload again on subsets of the nodes.

Trials only ever narrow a finding. However many of them pass, the failure stands.
"""

from commval.evidence.model import IsolationTrial
from commval.judge.advice.next_steps import pull
from commval.judge.model.candidate import Blame, CandidateFinding
from commval.judge.model.run import GroupRun
from commval.judge.words import counted, listed
from commval.report.model import FindingKind, Scope, Verdict


def narrow_by_trials(run: GroupRun, candidates: list[CandidateFinding]) -> None:
    for candidate in candidates:
        found = candidate.finding
        blames = found.kind.verdict is Verdict.FAILED or found.kind is FindingKind.CRASH
        workloads = {index for index, _ in candidate.cases}
        trials = [each for each in run.evidence.isolation if each.workload_index in workloads]
        if not trials or not blames or found.suspects or candidate.given:
            continue
        blame, conclusion = _conclude(run, trials)
        parts = [conclusion, found.message] if blame.suspects else [found.message, conclusion]
        found.message = " ".join(parts)
        found.scope, found.suspects = blame.scope, list(blame.suspects)
        if blame.suspects and found.kind.verdict is Verdict.FAILED:
            found.next_step = pull(blame)


def _conclude(run: GroupRun, trials: list[IsolationTrial]) -> tuple[Blame, str]:
    whole = [trial.failed for trial in trials if set(trial.nodes) == run.roster.nodes]
    subsets = [trial for trial in trials if set(trial.nodes) != run.roster.nodes]
    failing = [set(trial.nodes) for trial in subsets if trial.failed]
    passing = [set(trial.nodes) for trial in subsets if trial.failed is False]
    if not failing:
        return Blame(), _without_a_subset(len(passing), whole)
    if not passing:
        return Blame(), "It recurred on every subset of the nodes that was tried."
    # A node that ran alone has not used the fabric.
    cleared = {node for nodes in passing if len(nodes) > 1 for node in nodes}
    open_sets = [nodes - cleared for nodes in failing if nodes - cleared]
    culprits = {node for nodes in open_sets if len(nodes) == 1 for node in nodes}
    # Failing beside two uncleared nodes proves nothing: both of those may be the bad ones.
    candidates = {node for nodes in open_sets if nodes.isdisjoint(culprits) for node in nodes}
    rest = f"It also recurred among {listed(sorted(candidates))}." if candidates else ""
    if culprits:
        followed = f"The failure followed {listed(sorted(culprits))} through trials on fewer nodes."
        return run.roster.on_nodes(culprits), f"{followed} {rest}".strip()
    if not candidates:
        return Blame(), "It recurred, but only on nodes that also passed, so it follows none."
    narrowed = f"Trials on fewer nodes narrowed the failure to {listed(sorted(candidates))}."
    both = run.roster.on_nodes(candidates).suspects
    return Blame(Scope.PAIR, both) if len(both) == 2 else Blame(), narrowed


def _without_a_subset(passed: int, whole: list[bool | None]) -> str:
    if True in whole:
        on_fewer = f", and {counted(passed, 'trial')} on fewer nodes passed" if passed else ""
        size = "It shows only at full size: it" if passed else "It"
        return f"{size} recurred on the whole group{on_fewer}."
    if False in whole:
        return "It did not recur when run again; the failure stands."
    if not passed:
        return "It could not be run again on fewer nodes."
    return (
        f"It did not recur in {counted(passed, 'trial')} on fewer nodes, so it "
        "shows only at full size or only now and then; the failure stands."
    )
