"""The subset design, with the real judge drawing the conclusion."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from commval.evidence.model import (
    CaseResult,
    Evidence,
    IsolationTrial,
    Mismatch,
    RankInfo,
    WorkloadEvidence,
)
from commval.judge import judge_group
from commval.report.model import Verdict
from commval_workloads.supervisor.subsets import MAX_ROUNDS, next_subsets
from tests.supervisor.rig import make_plan


def isolate(count, fails, alone=True):
    nodes, trials, rounds = [f"tray-{place}" for place in range(count)], [], 0
    while subsets := next_subsets(nodes, trials, alone=alone):
        rounds += 1
        used = [node for subset in subsets for node in subset]
        assert len(used) == len(set(used))
        assert set(used) <= set(nodes)
        assert alone or all(len(subset) > 1 for subset in subsets)
        assert rounds <= MAX_ROUNDS
        trials += [
            IsolationTrial(round=rounds, workload_index=0, nodes=subset, failed=fails(subset))
            for subset in subsets
        ]
    assert len({frozenset(trial.nodes) for trial in trials}) == len(trials)
    return trials, rounds


def conclusion(count, trials):
    plan = make_plan(count, 1, workloads=[{"type": "allreduce", "sizes": [1024]}])
    wrong = [Mismatch(rank=rank, count=1) for rank in range(count)]
    case = CaseResult(name=plan.workloads[0].cases[0].name, checked=True, mismatches=wrong)
    evidence = Evidence(
        ranks=[RankInfo(rank=r, node=node, local_rank=0) for r, node in enumerate(plan.nodes)],
        workloads=[WorkloadEvidence(index=0, type="allreduce", cases=[case])],
        isolation=trials,
        complete=True,
    )
    report = judge_group(plan, evidence)
    assert report.verdict is Verdict.FAILED
    return report.findings[0]


def named(count, trials):
    return {suspect.node for suspect in conclusion(count, trials).suspects}


@pytest.mark.parametrize("count", [3, 4, 5, 17, 18])
def test_one_bad_node_is_found_wherever_it_is(count):
    for bad in (f"tray-{place}" for place in range(count)):
        trials, rounds = isolate(count, lambda subset, bad=bad: bad in subset)
        assert named(count, trials) == {bad}
        assert rounds <= (2 if count > 3 else 3)


@given(st.data(), st.integers(4, 72))
def test_bad_nodes_are_found_while_they_are_a_minority_and_no_good_one_is_ever_named(data, count):
    bad = {f"tray-{n}" for n in data.draw(st.sets(st.integers(0, count - 1), min_size=1))}
    trials, _ = isolate(count, lambda subset: not bad.isdisjoint(subset))
    found = named(count, trials)
    assert found <= bad
    if len(bad) < count // 4:
        assert found == bad


def test_a_good_node_that_only_met_bad_ones_is_not_named():
    bad = {f"tray-{place}" for place in (0, 2, 3, 4, 6, 9, 10)}
    trials, _ = isolate(11, lambda subset: not bad.isdisjoint(subset))
    assert [t.failed for t in trials if "tray-8" in t.nodes] == [True, True]
    assert set() < named(11, trials) <= bad


@given(st.integers(2, 40), st.booleans(), st.randoms())
def test_it_ends_whatever_the_trials_say(count, alone, rng):
    isolate(count, lambda _: rng.choice([True, False, None]), alone)


@pytest.mark.parametrize("count", [2, 3, 17, 18])
@pytest.mark.parametrize("recurs", [True, False])
def test_a_fault_of_scale_is_told_from_one_that_does_not_recur(count, recurs):
    trials, _ = isolate(count, lambda subset: recurs and len(subset) == count)
    assert (len(trials[-1].nodes), trials[-1].failed) == (count, recurs)
    finding = conclusion(count, trials)
    assert not finding.suspects
    assert ("full size" if recurs else "did not recur") in finding.message
