"""Which cases a spec and a group come to."""

from collections import Counter

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from commval import limits
from commval.api.model import Backend, Mode, Profile, WorkloadType
from commval.api.workload import WorkloadSpec
from commval.catalogue import Shape, cases_for, profile_workloads
from commval.errors import InputError
from commval.units import GIB, KIB, MIB

ASKED_FOR = {"network-bandwidth", "host-bandwidth", "heat", "command"}


def cases(type_, ranks=72, backend=Backend.CUDA, one_clique=True, **options):
    shape = Shape(Profile.STANDARD, backend, ranks, min(4, ranks), one_clique)
    return cases_for(WorkloadSpec(type=type_, **options), shape)


@given(st.sampled_from(Profile), st.sampled_from(Backend), st.integers(2, 576))
@example(Profile.STANDARD, Backend.CUDA, 68)
@example(Profile.QUICK, Backend.CPU, 2)
@settings(deadline=None, max_examples=40)
def test_every_profile_runs_every_workload_on_any_clique(profile, backend, ranks):
    workloads = profile_workloads(profile)
    assert {each.type for each in workloads} == set(WorkloadType) - ASKED_FOR - {"fabric-health"}
    for workload in workloads:
        planned = cases_for(workload, Shape(profile, backend, ranks, 1, True))
        assert len({case.name for case in planned}) == len(planned) <= limits.CASES_PER_WORKLOAD
        assert any(case.not_applicable is None for case in planned)
        for case in planned:
            needs_gpu = case.mode is Mode.GRAPH or case.algorithm == "NVLS"
            excused = (case.group_size or 0) > ranks or (needs_gpu and backend is Backend.CPU)
            assert (case.not_applicable is not None) == excused, case
        # Headlines become metrics, labelled by collective and size alone.
        labels = Counter(
            (case.collective, case.requested_size_bytes or case.size_bytes)
            for case in planned
            if case.headline
        )
        assert set(labels.values()) <= {1}


@pytest.mark.parametrize(
    ("type_", "count"),
    [
        ("fabric-health", 0),
        ("mnnvl-memory", 2),
        ("mnnvl-bandwidth", 2 * 2),
        ("moe-alltoall", 2 * 3),
        ("nvls-allreduce", 2 * 3 * 2 + 2),
        ("custom-allreduce", 5 * 3 * 2 * 3),
        ("allreduce", 24 + 2),
        ("tp-cycle", 20),
    ],
)
def test_a_rack_runs_every_standard_case(type_, count):
    assert [case.not_applicable for case in cases(type_)] == [None] * count


def test_only_the_collective_library_runs_across_cliques():
    runs = {
        type_
        for type_ in set(WorkloadType) - ASKED_FOR
        if any(case.not_applicable is None for case in cases(type_, one_clique=False))
    }
    assert runs == {"allreduce", "tp-cycle"}
    assert cases("mnnvl-memory", ranks=4, one_clique=False)[0].not_applicable is None


def test_a_rehearsal_shrinks_a_size_and_says_so():
    small, large = cases("allreduce", backend=Backend.CPU, sizes=["1Ki", "8Gi"], modes=["eager"])
    assert (small.size_bytes, small.requested_size_bytes) == (KIB, None)
    assert (large.size_bytes, large.requested_size_bytes) == (2 * MIB, 8 * GIB)
    assert large.name == "allreduce float32 8Gi (run as 2Mi) eager"


def test_a_repeated_size_runs_once_and_a_threshold_makes_a_headline():
    threshold = {"size": "4Mi", "maxLatencyUs": 50.0}
    planned = cases("allreduce", sizes=["1G", "2Mi", "4Mi", "1Gi", 2048], thresholds=[threshold])
    assert [(case.size_bytes, case.headline) for case in planned] == [
        (GIB, True),
        (2 * MIB, False),
        (4 * MIB, True),
        (2 * KIB, True),
    ]


@pytest.mark.parametrize(
    ("type_", "options", "message"),
    [
        ("allreduce", {"dtypes": ["float16", "int32"]}, r"dtypes\[1\]: allreduce sums float32"),
        ("custom-allreduce", {"sizes": ["1Ki", "1Gi"]}, r"sizes\[1\]: .* up to 16Mi"),
    ],
)
def test_what_cannot_run_is_refused_by_name(type_, options, message):
    with pytest.raises(InputError, match=message):
        cases(type_, **options)
