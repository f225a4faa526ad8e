"""What version 1 could store, and what it means now. The releases' own data is in test_upgrade."""

import json
from pathlib import Path

import pytest

from commval_operator.model.holds import Machine
from commval_operator.model.records import NodeRecord, Quarantine
from commval_operator.model.requirement import ANY_FIGURE, STANDARD, GpuSighting, TopologySnapshot
from commval_operator.model.snapshot import Record
from commval_operator.model.stored import Result, from_text
from commval_operator.policy.health.fleet import FleetHealth
from tests.operator.builders import (
    ALLREDUCE,
    BANDWIDTH,
    NOW,
    after,
    entries_after,
    failing,
    finding,
    health_of,
    node,
    result,
)

HEALTH, NETWORK, COMMAND = "fabric-health", "network-bandwidth", "command"
FLOOR, FIGURE = 1, 2
ALL = {STANDARD: 1}
LARGE = {BANDWIDTH: {"large": 3}}
DIGEST = {COMMAND: {"stock #0123456789": 1}}


def at(seconds):
    return after(seconds).isoformat()


def failure(**fields):
    where = {"namespace": "ns", "validation": "v", "group": "rack", "foundAt": at(0)}
    own = {"kind": "LowBandwidth", "scope": "gpu", "gpu": 1, "reach": "clique"}
    given = where | own | {"workloads": list(fields.get("cases", [BANDWIDTH]))} | fields
    return {key: value for key, value in given.items() if value is not None}


def record(*failures, **fields):
    old = {"version": 1, "group": "rack", "reach": "clique", "backend": "cuda", "testedAt": at(0)}
    return from_text(NodeRecord, json.dumps(old | {"failures": failures} | fields))


def stored(entry, namespace="ns"):
    return [Record(namespace, "r", "1", {"a": entry})]


def ran(cases, **coverage):
    """A pass, whose traffic also tried the links' error counters."""
    return {"cases": {HEALTH: {}} | cases, **coverage}


def judged(workload, **figures):
    return {"speeds": {workload: {ANY_FIGURE: max(figures.values()), **figures}}}


GROUP = {"scope": "group", "gpu": None}
NIC = {"nic": "mlx5_2", "cases": {NETWORK: {"large": 3}}, "reach": "network"}
THROUGH = ran({NETWORK: {"large": 3}}, nics={"a": ["mlx5_2"]})
FAILURES = {
    "its cases": ({"cases": LARGE}, ran({BANDWIDTH: {"large": 2}}), ran(LARGE)),
    "no cases": ({}, ran(LARGE), ran({BANDWIDTH: ALL})),
    "no cases of one workload": (
        {"cases": LARGE, "workloads": [BANDWIDTH, ALLREDUCE]},
        ran(LARGE | {ALLREDUCE: {"large": 3}}),
        ran(LARGE | {ALLREDUCE: ALL}),
    ),
    "a workload that never began": ({"cases": {BANDWIDTH: {BANDWIDTH: 0}}}, ran(LARGE), {}),
    "link errors": (
        {"cases": LARGE, "workloads": [HEALTH, BANDWIDTH]},
        ran({ALLREDUCE: ALL}),
        ran(LARGE),
    ),
    "link errors without their load": (
        {"workloads": [HEALTH]},
        ran({BANDWIDTH: ALL}),
        ran({ALLREDUCE: ALL}),
    ),
    "a burn-in": ({"burnInSeconds": 60}, {"burn_in_seconds": 59}, {"burn_in_seconds": 60}),
    "the clique": ({}, {"reach": "network"}, {}),
    "the network": ({"reach": "network"}, {}, {"reach": "network"}),
    "inside the node": ({"reach": "node"}, {"all_gpus": False}, {"nodes": ["a"]}),
    "its boot": (
        {"bootId": "1"},
        {"unattended": True, "machines": {"a": {"boot_id": "1"}}},
        {"unattended": True, "machines": {"a": {"boot_id": "2"}}},
    ),
    "a repeat": (
        {"repeated": True, "parts": ["GPU-a"]},
        {"gpus": {"a": [GpuSighting(id="GPU-a", gpu=1)]}},
        {"gpus": {"a": [GpuSighting(id="GPU-spare", gpu=1)]}},
    ),
    "too slow": (
        GROUP | {"tooSlow": [BANDWIDTH]},
        judged(BANDWIDTH, other=FLOOR),
        judged(BANDWIDTH, other=FIGURE),
    ),
    "a missed figure": (
        GROUP | {"tooSlow": [BANDWIDTH], "missed": [f"{BANDWIDTH}/large/bandwidth"]},
        judged(BANDWIDTH, **{"large/alone": FIGURE, "large/bandwidth": FLOOR}),
        judged(BANDWIDTH, **{"large/bandwidth": FIGURE}),
    ),
    "under a floor": (
        GROUP | {"underFloor": [BANDWIDTH]},
        {"speeds": {}},
        judged(BANDWIDTH, other=FLOOR),
    ),
    "a split": (
        {"kind": "FabricUnhealthy", "scope": "node", "gpu": None, "workloads": [], "isSplit": True},
        {"topology": TopologySnapshot(read_at=after(1))},
        {"topology": TopologySnapshot(read_at=after(1), rack_is_whole=True), "unattended": True},
    ),
    "a pair": ({"scope": "pair", "partners": ["z"]}, {}, {"nodes": ["a", "z"]}),
    "a NIC": (NIC, THROUGH | {"nics": {"a": ["mlx5_0"]}}, THROUGH),
    "a pair of NICs": (
        NIC | {"scope": "pair", "partners": ["b"]},
        THROUGH,
        THROUGH | {"reach": "network"},
    ),
    "a command": ({"cases": DIGEST}, ran(LARGE), ran({COMMAND: {"allreduce 8Gi": 8}})),
    "no time": ({"foundAt": None}, ran(LARGE), {}),
}


@pytest.mark.parametrize(("fields", "too_little", "enough"), FAILURES.values(), ids=FAILURES)
def test_a_failure_asks_for_what_it_did(fields, too_little, enough):
    old = failure(**fields)
    quarantine = from_text(Quarantine, json.dumps({"version": 1, "failures": [old]}))
    assert quarantine.failures == record(old).failures
    for kept in ({"records": stored(record(old))}, {"nodes": [node("a", quarantine=quarantine)]}):
        assert failing(result(at=1, **too_little), **kept) == ["a"]
        assert failing(result(at=1, **enough), **kept) == []


def test_a_failure_keeps_whom_it_blames_and_its_report():
    (new,) = record(failure(**NIC, specDigest="abc", bootId="1")).failures
    assert (new.kind, new.scope, new.gpu, new.nic) == ("LowBandwidth", "gpu", 1, "mlx5_2")
    assert (new.namespace, new.validation, new.group, new.found_at) == ("ns", "v", "rack", NOW)
    assert (new.spec_digest, new.boot_id, new.blames_a_gpu) == ("abc", "1", False)


@pytest.mark.parametrize(
    ("marks", "expected"),
    [
        ({}, set()),
        ({"quarantined": True}, {"Label"}),
        ({"quarantined": True, "tainted": True}, {"Label", "Taint"}),
        ({"quarantined": True, "cordoned": True}, {"Label", "Cordon"}),
    ],
)
def test_the_copy_of_a_nodes_marks_is_kept(marks, expected):
    hold = {"version": 1, "since": at(0), "reason": "noisy fan", "by": "sre"}
    entry = record(failure(), marks={"nodeUid": "1", "hold": hold, **marks})
    assert (entry.marks, entry.may_uncordon) == (expected, False)
    assert (entry.hold.since, entry.hold.reason, entry.hold.by) == (NOW, "noisy fan", "sre")


@pytest.mark.parametrize(
    ("fields", "state"),
    [
        ({}, "never-tested"),
        ({"lastPass": at(-9)}, "fit"),
        ({"lastPass": at(-9), "releasedAt": at(-5)}, "stale"),
        ({"lastPass": at(-1), "releasedAt": at(-5)}, "fit"),
        ({"releasedAt": at(-5)}, "stale"),
        ({"lastPass": at(-9), "machine": {"bootId": "0"}}, "stale"),
        ({"lastPass": at(-9), "reach": "node"}, "stale"),
        ({"lastPass": at(-9), "failures": [failure()]}, "failed"),
    ],
)
def test_a_nodes_state(fields, state):
    tray = node("a", machine=Machine(boot_id="1"))
    assert health_of(stored(record(**fields)), [tray]).of("a").state == state


def events(*happened):
    return {"events": [{"at": at(-5), "what": what, "gpu": 1} for what in happened]}


@pytest.mark.parametrize(
    ("failures", "fields", "repeated"),
    [
        ([], events("Failed", "Cleared"), True),
        ([], {}, True),
        ([failure(parts=["GPU-a"])], events("Failed"), False),
        ([failure(parts=["GPU-a"], repeated=True)], events("Failed"), True),
        ([], events("Failed", "Released") | {"releasedAt": at(-5)}, False),
        ([], events("Failed", "Cleared", "Failed", "Released") | {"releasedAt": at(-5)}, True),
    ],
    ids=["cleared", "in another node", "standing", "twice", "waived", "cleared, then waived"],
)
def test_whether_a_gpus_next_failure_is_a_repeat(failures, fields, repeated):
    part = {"id": "GPU-a", "gpu": 1, "firstSeen": at(-9), "lastSeen": at(0), "failedAt": [at(-9)]}
    records = stored(record(*failures, parts=[part], **fields))
    again = result(finding("a"), at=1, gpus={"a": [GpuSighting(id="GPU-a", gpu=1)]})
    assert {each.repeated for each in entries_after(again, records=records)["a"].failures} == {
        repeated
    }


@pytest.mark.parametrize(
    ("older", "newer", "stands"),
    [([], [], False), ([], ["other"], True), (["ns"], ["other"], True)],
)
def test_an_entry_does_not_replace_one_in_a_namespace_that_was_unread(older, newer, stands):
    records = stored(record(failure(), unread=older), "other")
    records += stored(record(testedAt=at(1), lastPass=at(1), unread=newer))
    assert bool(FleetHealth(records, {}, ("ns", "other")).failures_of("a")) is stands


# Results that the records had yet to get.


PROOF = {"cases": LARGE, "largest": {BANDWIDTH: ["large"]}, "startedAt": at(1)}
PROOF |= {"failed": {}, "standard": [], "unattended": False}


def unsettled(proof=PROOF, **fields):
    old = {
        "version": 1,
        "group": "rack",
        "verdict": "Failed" if "findings" in fields else "Passed",
        "backend": "cuda",
        "completedAt": at(2),
        "nodes": ["a", "b"],
        "reach": "clique",
        "workloads": {HEALTH: True, BANDWIDTH: True},
        "proven": [HEALTH, BANDWIDTH],
        "speedJudged": [BANDWIDTH],
        "thorough": True,
        "headlines": [{"workload": BANDWIDTH, "sizeBytes": 512 << 20}],
    }
    return from_text(Result, json.dumps(old | ({"proof": proof} if proof else {}) | fields))


def large_only_in(workload):
    sizes = {BANDWIDTH: 1024, workload: 8 << 30}
    headlines = [{"workload": name, "sizeBytes": size} for name, size in sizes.items()]
    return {"headlines": headlines, "speedJudged": list(sizes)}


@pytest.mark.parametrize(
    ("fields", "passes"),
    [
        ({}, True),
        ({"speedJudged": [], "floorJudged": {BANDWIDTH: [f"{BANDWIDTH}/large/bandwidth"]}}, True),
        ({"speedJudged": []}, False),
        ({"proven": []}, False),
        ({"thorough": False}, False),
        ({"movedData": False}, False),
        ({"provisional": True}, False),
        ({"reach": "network"}, False),
        (large_only_in(ALLREDUCE), True),
        (large_only_in(ALLREDUCE) | {"speedJudged": [BANDWIDTH]}, False),
        (large_only_in("host-bandwidth"), False),
        (large_only_in(NETWORK), False),
        (large_only_in(COMMAND), False),
    ],
)
def test_which_passes_make_a_tray_fit_and_open_its_gate(fields, passes):
    entry = entries_after(unsettled(PROOF | {"gate": "ns/g"}, **fields), nodes=[node("a")])["a"]
    expected = (after(2), {"ns/g": after(1)}) if passes else (None, {})
    assert (entry.last_pass, entry.gate_passes) == expected


@pytest.mark.parametrize(
    ("fields", "proof", "more", "cleared"),
    [
        ({"cases": LARGE}, PROOF, {}, True),
        ({"cases": LARGE}, None, {}, False),
        ({"cases": LARGE}, PROOF | {"unattended": True}, {}, False),
        ({}, PROOF, {}, False),
        ({}, PROOF | {"standard": [BANDWIDTH]}, {}, True),
        ({"workloads": [ALLREDUCE]}, PROOF | {"standard": [ALLREDUCE]}, {}, False),
        ({"cases": DIGEST}, PROOF | {"cases": DIGEST}, {"proven": [COMMAND]}, True),
        ({"cases": DIGEST}, PROOF | {"cases": {COMMAND: {}}, "standard": [COMMAND]}, {}, False),
        (NIC, PROOF | {"cases": NIC["cases"]}, {"nicBandwidthGBps": {"a": {"mlx5_2": 9}}}, True),
        (NIC, PROOF | {"cases": NIC["cases"]}, {"nicBandwidthGBps": {"a": {"mlx5_0": 9}}}, False),
    ],
)
def test_what_a_pass_clears(fields, proof, more, cleared):
    records = stored(record(failure(**fields)))
    assert failing(unsettled(proof, **more), records=records) == ([] if cleared else ["a"])


def test_a_pass_that_may_have_been_unattended_lifts_no_cordon():
    assert not entries_after(unsettled(None))["a"].may_uncordon


SLOW = {"kind": "LowBandwidth", "workloads": [BANDWIDTH]}
ERRORS = {"kind": "LinkErrors", "scope": "node", "suspects": [{"node": "a"}], "workloads": [HEALTH]}
BY_FLOOR = {"floorJudged": {BANDWIDTH: [f"{BANDWIDTH}/large/bandwidth"]}, "missed": {}}


@pytest.mark.parametrize(
    ("found", "proof", "more", "cases", "figures"),
    [
        (SLOW, None, {}, {BANDWIDTH: ALL}, {ANY_FIGURE: FIGURE}),
        (SLOW, PROOF, BY_FLOOR, LARGE, {ANY_FIGURE: FLOOR}),
        (
            SLOW,
            PROOF | {"failed": {BANDWIDTH: ["large"]}},
            {"missed": {BANDWIDTH: [f"{BANDWIDTH}/large/alone"]}},
            LARGE,
            {ANY_FIGURE: FIGURE, "large/alone": FIGURE},
        ),
        (ERRORS, PROOF, {}, {HEALTH: {}} | LARGE, None),
        (ERRORS, None, {}, {HEALTH: {}, ALLREDUCE: ALL}, None),
        (
            ERRORS | {"workloads": [COMMAND]},
            PROOF | {"cases": DIGEST, "largest": {COMMAND: list(DIGEST[COMMAND])}},
            {},
            {COMMAND: {}},
            None,
        ),
    ],
)
def test_what_a_failure_then_asks_for(found, proof, more, cases, figures):
    (new,) = entries_after(unsettled(proof, findings=[found], **more))["a"].failures
    assert (new.requirement.cases, new.requirement.speeds.get(BANDWIDTH)) == (cases, figures)


def test_the_dead_link_in_the_oldest_stored_result_can_be_cleared():
    v1 = json.loads((Path(__file__).parents[1] / "stored-v1.json").read_text())
    dead = from_text(Result, v1["judged"]["data"]["result.json"])
    mended = result(at=1, nodes=dead.nodes, **ran({BANDWIDTH: ALL}))
    assert (failing(dead), failing(dead, mended)) == (["r-01"], [])


@pytest.mark.parametrize(
    ("failed_at", "last_seen", "removed", "repeated"),
    [([1], 1, True, [False]), ([1, 2], 3, True, [True]), ([1], 2, True, []), ([1], 1, False, [])],
)
def test_a_gpu_that_was_replaced_for_a_failure_still_has_it(
    failed_at, last_seen, removed, repeated
):
    part = {"id": "g", "gpu": 1, "firstSeen": at(0), "lastSeen": at(last_seen), "removed": removed}
    event = {"what": "Failed", "part": "g", "kind": "LinkDown", "validation": "ns/v"}
    events = [event | {"at": at(each)} for each in failed_at]
    old = part | {"failedAt": list(map(at, failed_at))}
    (part,) = record(parts=[old], events=events).parts
    assert [each.repeated for each in part.failures] == repeated


@pytest.mark.parametrize(
    ("fields", "stands"),
    [
        ({"releasedAt": at(3)}, False),
        ({"releasedAt": at(1)}, True),
        ({"releasedAt": at(5)}, True),
        ({}, True),
    ],
    ids=["waived in the node", "before it failed again", "after it came out", "only a hold"],
)
def test_which_release_waives_a_gpu_that_was_replaced(fields, stands):
    part = {"id": "g", "gpu": 1, "firstSeen": at(0), "lastSeen": at(4), "removed": True}
    events = [
        {"what": "Failed", "at": at(2), "part": "g", "kind": "LinkDown", "validation": "ns/v"},
        {"what": "Released", "at": fields.get("releasedAt", at(3))},
    ]
    (part,) = record(parts=[part | {"failedAt": [at(0), at(2)]}], events=events, **fields).parts
    assert bool(part.failures) == stands
