"""What must hold whatever the evidence says."""

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from commval.evidence.model import (
    CaseResult,
    Fault,
    FaultKind,
    GpuHealth,
    IsolationTrial,
    LinkState,
    Mismatch,
    PairMatrix,
    PairSample,
    RankInfo,
    XidEvent,
)
from commval.judge import compare_groups, shrink_report
from commval.report.model import GroupReport, Verdict, worst
from tests.judge.builders import Group, sweep
from tests.judge.test_faults import MESSAGES

ranks = st.integers(-2, 7) | st.just(2**70)
nodes = st.sampled_from(["n0", "n1", "n2", "other"])
figures = st.sampled_from([0, -1, 1e-300, 1e300, 800]) | st.floats(0, 900)
texts = st.sampled_from([*MESSAGES.values(), "", "<b>?</b>"])


def few(strategy, most=3):
    return st.lists(strategy, max_size=most)


samples = st.builds(
    PairSample, source=ranks, destination=ranks, loaded_gbps=few(figures), alone_gbps=few(figures)
)
row = st.lists(st.none() | figures, min_size=6, max_size=6)
levels = st.lists(figures, min_size=6, max_size=6) | few(figures)
matrices = st.builds(
    PairMatrix,
    gbps=st.lists(row, min_size=6, max_size=6) | few(few(figures), 6) | st.just([]),
    loaded=st.booleans(),
    rechecks=st.none() | few(samples),
    samples=few(samples),
    send_median_gbps=levels,
    receive_median_gbps=levels,
    worst_cells=few(st.tuples(ranks, ranks, figures)),
    noise_percent=st.none() | figures,
)
results = st.builds(
    CaseResult,
    name=st.just(""),
    checked=st.booleans(),
    unsupported=st.none() | texts,
    mismatches=few(st.builds(Mismatch, count=ranks, rank=ranks, peer=st.none() | ranks)),
    size_bytes=st.sampled_from([0, -1, 1024, 2**29, 2**70]),
    time_us=st.none() | figures,
    bus_bandwidth_gbps=st.none() | figures,
    transports=few(st.sampled_from(["NET/IB", "SHM", "P2P/MNNVL"])),
    mnnvl_clique_size=st.none() | ranks,
    matrix=st.none() | matrices,
)
faults = st.builds(
    Fault,
    kind=st.sampled_from(FaultKind),
    message=texts,
    ranks=few(ranks),
    nodes=few(nodes),
    transfer_began=st.booleans(),
)
readings = st.builds(
    GpuHealth,
    rank=ranks,
    fabric_state=st.none() | ranks,
    health_mask=st.none() | st.integers(),
    cluster_uuid=st.none() | texts,
    links=few(
        st.builds(
            LinkState,
            active=st.booleans(),
            link=ranks,
            counters=st.dictionaries(st.just("symbol"), ranks),
        )
    ),
    xids=few(st.builds(XidEvent, xid=st.sampled_from([74, 45, 13]))),
    error=st.none() | texts,
)
trials = st.builds(
    IsolationTrial,
    round=ranks,
    workloadIndex=ranks,
    nodes=few(nodes),
    failed=st.none() | st.booleans(),
)


def spoil(evidence, draw):
    entry = evidence.workloads[draw(st.integers(0, 2))]
    place = draw(st.integers(0, len(entry.cases) - 1))
    name = entry.cases[place].name
    match draw(st.sampled_from(["result", "round", "matrix", "fault", "health", "trial", "rank"])):
        case "result":
            entry.cases[place] = draw(results).model_copy(update={"name": name})
        case "round":
            entry.cases.append(draw(results).model_copy(update={"name": name}))
        case "matrix":
            evidence.workloads[0].cases[0].matrix = draw(matrices)
        case "fault":
            (entry if draw(st.booleans()) else evidence).faults.append(draw(faults))
        case "health":
            evidence.health_after[draw(st.integers(0, 5))] = draw(readings)
        case "trial":
            evidence.isolation += draw(few(trials))
        case "rank":
            evidence.ranks[draw(st.integers(0, 5))] = draw(
                st.builds(RankInfo, localRank=ranks, rank=ranks, node=nodes)
            )


@settings(max_examples=120, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.data(), st.sampled_from(["cuda", "cuda", "cpu"]), st.integers(1, 5))
def test_any_evidence_gets_a_sound_report(data, backend, changes):
    workloads = (
        "mnnvl-bandwidth",
        sweep("1Mi", minBusBandwidthGBps=1, maxLatencyUs=900),
        "nvls-allreduce",
    )
    group = Group(*workloads, nodes=3, gpus=2)
    healthy = group.judge()
    group.plan.backend = type(group.plan.backend)(backend)
    for _ in range(changes):
        spoil(group.evidence, data.draw)
    before = group.evidence.model_copy(deep=True)

    report = compare_groups([group.judge(), healthy])[0]

    assert group.evidence == before
    assert GroupReport.model_validate_json(report.model_dump_json()) == report
    assert report.verdict == worst([Verdict.PASSED, *(f.kind.verdict for f in report.findings)])
    assert shrink_report(report, 1).verdict == report.verdict
    for finding in report.findings:
        assert finding.message
        assert finding.next_step
        assert (finding.scope == "group") == (not finding.suspects)
        assert {suspect.node for suspect in finding.suspects} <= set(group.plan.nodes)
        assert not (finding.kind in ("SetupError", "NotTested") and finding.suspects)
    cases = [result for entry in before.workloads for result in entry.cases]
    if before.faults or any(entry.faults for entry in before.workloads):
        assert report.verdict != "Passed"
    if any(each.mismatches or not each.checked or each.unsupported is not None for each in cases):
        assert report.verdict != "Passed"
