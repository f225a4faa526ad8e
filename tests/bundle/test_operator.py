"""What the operator keeps for `commval report --bundle`, and that a result never pays for it."""

import json
from zipfile import ZipFile

import pytest

from commval.evidence.framing import encode_evidence
from commval.evidence.model import (
    CommandResult,
    Evidence,
    IsolationTrial,
    LoggedXid,
    WorkloadEvidence,
)
from commval.judge import Peers
from commval_operator.kube import storage
from commval_operator.kube.client import ApiError, Client
from commval_operator.model import stored
from lab.simulated_rack import Corrupts, DeadLinks
from tests.operator.builders import node, rack
from tests.operator.cluster import Cluster
from tests.operator.controller.test_judging import (
    H100_BASELINE,
    PAIRS,
    SECRET,
    SUMS,
    damage,
    holding,
)
from tests.operator.controller.test_upgrade import Upgraded, finish_upgrade, left_by
from tests.operator.memory_api import MemoryApi


@pytest.fixture
def path(tmp_path):
    return tmp_path / "bundle.zip"


@pytest.fixture
def report(commval, monkeypatch, path):
    """`commval report --bundle` on a cluster in memory."""

    def run(cluster, *options, name="v"):
        monkeypatch.setattr(Client, "from_kubeconfig", lambda *_: cluster.person)
        options = "-n", cluster.namespace, *options
        code, out, err = commval("report", name, "--bundle", path, "-o", "json", *options)
        return code, json.loads(out), err

    return run


@pytest.fixture
def replay(commval, path):
    def run():
        code, out, _ = commval("analyze", path, "-o", "json")
        return code, json.loads(out)

    return run


def fleet():
    """Rack a is slower than the others, b has a link down, and c passes."""
    cluster = Cluster([tray for name in "abc" for tray in rack(name, 5, product="Lab")])
    cluster.start("v", SUMS)
    cluster.end("v", "a.1", speed=0.75)
    assert cluster.report("v").groups[-1].verdict == "Passed"
    cluster.end("v", "b.1", DeadLinks(3))
    cluster.end("v", "c.1")
    return cluster


def test_a_pass_that_the_comparison_fails_is_replayed_and_a_final_one_keeps_nothing(report, replay):
    cluster = fleet()
    assert len(holding(cluster, stored.EVIDENCE_KEY)) == 2
    code, shown, err = report(cluster)
    assert (code, "with the evidence of 2 groups" in err) == (1, True)
    slow, broken, _ = shown["groups"]
    assert "the fastest of" in slow["findings"][0]["expectedFrom"]
    assert "b-00" in broken["notes"][-1]
    assert replay() == (1, shown | {"groups": [slow, broken]})


@pytest.mark.parametrize("option", ["--group=a.1", "--node=a-02"])
def test_one_group_is_still_compared_with_the_others(report, replay, option):
    code, shown, _ = report(fleet(), option)
    assert [group["name"] for group in shown["groups"]] == ["a.1"]
    assert replay() == (code, shown)


def test_it_is_compared_again_by_todays_rule(report, replay, monkeypatch):
    report(fleet(), "--group=a.1")
    monkeypatch.setattr(Peers, "judge", lambda _, group: group)
    code, again = replay()
    assert (code, "gave Failed (LowBandwidth), and" in again["notes"][0]) == (0, True)


@pytest.mark.parametrize(
    ("spec", "kind"),
    [
        ({"target": {"expectedNodes": 6}}, "MissingNodes"),
        ({"baselines": [H100_BASELINE]}, "NotTested"),
        ({"gpusPerNode": 2, "target": {"expectedNodes": 6}}, "MissingNodes"),
    ],
)
def test_what_the_operator_knew_is_replayed(report, replay, spec, kind):
    cluster = Cluster(rack("a", 5, product="Lab"))
    cluster.validate("v", PAIRS, **spec)
    code, shown, _ = report(cluster)
    assert [finding["kind"] for finding in shown["groups"][0]["findings"]] == [kind]
    assert replay() == (code, shown)


def test_a_lost_node_is_replayed(report, replay):
    cluster = Cluster(rack("a", 2, product="Lab"))
    cluster.start("v", PAIRS)
    cluster.edit("a-01", conditions=[{"type": "Ready", "status": "Unknown"}])
    cluster.exit("v", "a.1", b"ssh: connection closed")
    cluster.operate()
    code, shown, _ = report(cluster)
    (finding,) = shown["groups"][0]["findings"]
    assert "a-01" in finding["message"]
    assert replay() == (code, shown)


def test_groups_that_never_ran_or_have_not_ended_do_not_drop_out(report, replay):
    broken = [node(f"c-0{n}", "c.1", product="Lab", ready=False) for n in (0, 1)]
    cluster = Cluster([*rack("a", 2, product="Lab"), *rack("b", 2, product="Lab"), *broken])
    cluster.start("v", PAIRS)
    cluster.end("v", "a.1", Corrupts(3))
    code, shown, err = report(cluster)
    assert "b.1 has no evidence: it has not ended" in err
    assert "c.1 has no evidence: it never ran" in err
    assert replay() == (code, shown)


def test_a_pass_has_nothing_to_bundle(report, path):
    cluster = Cluster(rack("a", 2, product="Lab"))
    cluster.validate("v", PAIRS)
    code, _, err = report(cluster)
    assert (code, "only of groups that do not pass" in err, path.exists()) == (0, True, False)


def test_a_failure_that_0_2_0_judged_has_no_evidence(report, path):
    cluster = Upgraded(left_by("0.2.0"))
    finish_upgrade(cluster)
    code, _, err = report(cluster, name="upgrade")
    assert (code, path.exists()) == (1, False)
    assert "a has no evidence: it was judged by an older release" in err


def test_a_failure_whose_evidence_is_damaged_is_neither_echoed_nor_left_out(report, replay):
    cluster = fleet()
    damage(cluster, stored.EVIDENCE_KEY, place=1)
    assert "is damaged, or a newer commval" in report(cluster)[2]
    slow, lost = replay()[1]["groups"]
    assert (slow["verdict"], lost["verdict"]) == ("Failed", "Inconclusive")
    assert "It was Failed (LinkDown of b-00 GPU 3)" in lost["findings"][0]["message"]


@pytest.mark.parametrize("why", ["had room for 0", "the API server refused it: too large"])
def test_evidence_gives_way_to_the_result(report, monkeypatch, why):
    def patch(self, plural, name, changes, *namespace):
        if changes.get("binaryData", {}).get(stored.EVIDENCE_KEY):
            raise ApiError(413, "too large")
        return accept(self, plural, name, changes, *namespace)

    accept, (_, expected, _) = MemoryApi.patch, report(fleet())
    if "refused" in why:
        monkeypatch.setattr(MemoryApi, "patch", patch)
    else:
        monkeypatch.setattr(stored, "CONFIG_MAP_BYTES", 100_000)
    cluster = fleet()
    code, shown, err = report(cluster)
    assert (code, shown, err.count(why)) == (1, expected, 2)
    assert holding(cluster, stored.EVIDENCE_KEY) == []


def test_a_pass_keeps_only_small_evidence_for_the_comparison(report, monkeypatch):
    monkeypatch.setattr(storage, "_PASS_EVIDENCE_BYTES", 1024)
    code, _, err = report(fleet())
    assert (code, "with the evidence of 1 group" in err) == (1, True)
    assert "a.1 has no evidence" in err
    assert "a group that passes alone may keep 1" in " ".join(err.split())


def test_no_value_of_env_is_kept_or_bundled(report, path):
    """A launcher is given no values, so it cannot hide them in what mpirun says."""
    said = f"cannot preload {SECRET}"
    cluster = Cluster(rack("a", 2, product="Lab"))
    mine = {"type": "command", "name": "mine", "command": ["a", "--key=argument"]}
    cluster.start("v", mine, env=[{"name": "TOKEN", "value": SECRET}])
    ran = CommandResult(failure=said, log_excerpt=said)
    evidence = Evidence(
        workloads=[WorkloadEvidence(index=1, type="command", command=ran)],
        isolation=[IsolationTrial(round=1, workload_index=1, nodes=["a-00"], detail=said)],
        xids=[LoggedXid(xid=13, line=said)],
    )
    cluster.exit("v", "a.1", said.encode() + b"\n" + encode_evidence(evidence))
    cluster.operate()
    report(cluster)
    (item,) = holding(cluster, stored.EVIDENCE_KEY)
    kept = stored.unpacked(item["binaryData"][stored.EVIDENCE_KEY]).decode()
    assert (kept.count("${TOKEN}"), "--key" in kept) == (5, False)
    with ZipFile(path) as archive:
        assert SECRET not in kept + "".join(archive.read(n).decode() for n in archive.namelist())
