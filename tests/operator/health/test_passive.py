"""Passive readings, with the real operator and commands around an API server in memory."""

import json
from concurrent.futures import wait
from datetime import UTC, datetime, timedelta

import pytest
from prometheus_client import generate_latest

from commval_operator.kube.client import ApiError
from commval_operator.metrics.collector import OperatorCollector
from commval_operator.model import names
from commval_operator.settings import Defaults, Passive
from tests.operator.readings import PASSIVE, ReadSite, counters, link_down
from tests.operator.site import QUICK

TAINT = {"onFailure": {"action": "Taint"}}
TRAYS = ["a-1", "a-2", "a-3"]
GROWING = "commval_link_errors_growing_readings"


@pytest.fixture
def site():
    return ReadSite(defaults=Defaults(expected_nodes=3))


def kinds(status):
    return [(each["kind"], [s["node"] for s in each["suspects"]]) for each in status["findings"]]


def test_a_clean_reading_of_busy_nodes_passes_and_makes_none_fit(site):
    site.occupy(*TRAYS)
    status = site.read(name="look")
    assert (status["phase"], status["coverage"]["testedNodes"]) == ("Passed", 3)
    assert "no traffic was tested" in status["message"]
    assert "no traffic was tested" in site.commval("report", "look")[1]
    assert site.states() == dict.fromkeys(TRAYS, "never-tested")
    assert (site.readers, site.api.list("mpijobs")) == ({}, [])


def test_without_consent_it_ends_at_once_and_names_the_value():
    site = ReadSite(passive=None)
    site.apply("CommValidation", "look", PASSIVE)
    site.operate()
    status = site.validations[0]["status"]
    assert (status["phase"], kinds(status)) == ("Inconclusive", [("SetupError", [])])
    assert "passive.enabled" in status["message"]
    assert site.readers == {}


def test_only_the_chart_decides_what_runs_in_a_reader():
    overlay = {"metadata": {"annotations": {"nvidia.cdi.k8s.io/container.reader": "all"}}}
    theirs = Defaults(runtime_class_name="gvisor", pod_overlay={"all": {"spec": {"hostPID": True}}})
    site = ReadSite(
        passive=Passive(pod_overlay=overlay), defaults=theirs, idle_priority_class="low"
    )
    site.apply("CommValidation", "look", PASSIVE)
    site.operate()
    pod = site.readers["a-1"]
    (container,) = pod["spec"]["containers"]
    assert pod["metadata"]["annotations"] == overlay["metadata"]["annotations"]
    assert pod["spec"].keys().isdisjoint({"hostPID", "runtimeClassName", "resourceClaims"})
    assert (container["image"], pod["spec"]["priorityClassName"]) == ("image", "low")
    assert names.GPU_RESOURCE not in json.dumps(container)


def test_it_neither_waits_for_another_validation_nor_holds_one_up(site):
    site.apply("CommValidation", "first", PASSIVE)
    site.wait(1)
    site.apply("CommValidation", "traffic", QUICK)
    site.wait(1)
    assert site.launched == [TRAYS]
    site.end_readers()
    site.apply("CommValidation", "second", PASSIVE)
    site.wait(1)
    assert (sorted(site.readers), site.launched) == (TRAYS, [TRAYS])


@pytest.mark.parametrize("pick", [["--node", "a-2"], ["--rack", "a.1"], ["--all"]])
def test_start_reads_busy_nodes_and_adds_no_peer(site, pick):
    site.occupy(*TRAYS)
    site.shows["a-2"] = link_down(1, 7)
    code, text = site.commval("start", "--profile", "passive", *pick)
    assert (code, "LinkDown: a-2 GPU 1" in text) == (1, True), text
    assert site.validations[0]["status"]["coverage"]["testedNodes"] == (1 if "a-2" in pick else 3)


def test_plan_shows_the_readers(site, tmp_path):
    (file := tmp_path / "look.json").write_text(
        json.dumps(
            {"apiVersion": "commval.dev/v1alpha1", "kind": "CommValidation"}
            | {"metadata": {"name": "look"}, "spec": PASSIVE}
        )
    )
    site.stop_operator()
    code, text = site.commval("plan", str(file), "-o", "yaml")
    assert (code, text.count("kind: Pod"), "3 nodes, only read" in text) == (0, 3, True)


def test_a_node_that_is_not_read_blames_nothing_and_hides_no_other(site):
    site.stuck["a-1"] = {"reason": "ImagePullBackOff", "message": "Back-off pulling image"}
    site.shows["a-2"] = link_down(1, 7)
    assert site.read(name="look")["phase"] == "Running"
    site.run(121)
    status = site.validations[0]["status"]
    assert kinds(status) == [("LinkDown", ["a-2"]), ("SetupError", [])]
    assert "ImagePullBackOff" in status["findings"][1]["message"]
    assert site.states() == {"a-1": "never-tested", "a-2": "failed", "a-3": "never-tested"}
    assert site.readers == {}


def test_pods_that_are_refused_are_one_cause(site):
    def refuse(method, path):
        if "/pods?" in path:
            raise ApiError(
                403, 'pods "x" is forbidden: pod rejected: RuntimeClass "nvidia" not found'
            )

    site.operator.client.before_write = refuse
    site.apply("CommValidation", "look", PASSIVE)
    for _ in range(20):  # Only the operator's own loop remembers what was refused.
        site.now += timedelta(seconds=1)
        site.operator.run_once()
        wait(
            filter(
                None, [*site.operator._dispatcher._futures.values(), site.operator._nodes._listing]
            )
        )
    status = site.validations[0]["status"]
    assert (status["phase"], kinds(status)) == ("Inconclusive", [("SetupError", [])])
    assert 'RuntimeClass "nvidia" not found' in status["message"]


@pytest.mark.parametrize("spec", [{}, {"gpusPerNode": 3}])
def test_a_node_that_shows_fewer_gpus_than_it_has_is_not_clean(site, spec):
    site.read()
    site.edit("a-2", allocatable={names.GPU_RESOURCE: "3"})
    del site.gpus["a-2"][1]
    status = site.read(**spec)
    assert (status["phase"], kinds(status)) == ("Inconclusive", [("NotTested", [])])
    assert "NVML listed 3 on a-2" in status["message"]
    assert site.history("a-2") == []


@pytest.mark.parametrize(
    "label", [{names.UPGRADE_STATE_LABEL: "upgrade-required"}, {names.CLIENT_LABEL: "false"}]
)
def test_it_keeps_off_a_node_whose_driver_is_worked_on_and_yields_to_that(site, label):
    site.edit("a-1", label)
    site.stuck["a-2"] = {"reason": "ContainerCreating"}
    site.read(name="look")
    assert sorted(site.readers) == ["a-2", "a-3"]
    site.edit("a-2", label)
    site.operate()
    status = site.validations[0]["status"]
    assert (status["phase"], kinds(status)) == (
        "Inconclusive",
        [("MissingNodes", []), ("SetupError", [])],
    )
    assert site.readers == {}


def test_a_failure_stands_through_clean_readings_until_a_retest_moves_data(site):
    site.validate()
    site.shows["a-2"] = link_down(1, 7)
    assert kinds(site.read(**TAINT)) == [("LinkDown", ["a-2"])]
    site.shows.clear()
    site.reboot("a-2")
    assert site.read()["phase"] == "Passed"
    assert (site.state("a-2"), site.out) == ("failed", ["a-2"])
    assert "mnnvl-bandwidth" in site.status("a-2")["a-2"]["failures"][0]["until"]
    assert site.commval("retest", "a-2")[0] == 0
    assert (site.state("a-2"), site.out) == ("fit", [])


def test_a_switch_that_fails_blames_no_tray(site):
    site.shows = dict.fromkeys(TRAYS, lambda gpus: [link_down(n, 7)(gpus) for n in range(4)])
    assert kinds(site.read()) == [("LinkDown", [])]
    site.shows.clear()
    assert site.commval("retest", "--rack", "a.1")[0] == 0
    assert site.states() == dict.fromkeys(TRAYS, "fit")


def test_it_releases_no_gate(site):
    site.gate()
    site.occupy(*TRAYS)
    site.reboot("a-1")
    site.wait(1)
    site.read()
    assert site.held == ["a-1"]


def test_it_leaves_the_last_real_result_in_place(site):
    def seen():
        lines = generate_latest(OperatorCollector(site.operator)).decode().splitlines()
        ours = ("commval_operator", "commval_validations", "commval_reading")
        stamps = [json.loads(each)["testedAt"][:19] for each in site.records[0]["data"].values()]
        return [each for each in lines if not each.startswith(ours)], site.status(), stamps

    site.validate(name="real")
    before = seen()
    site.schedule()
    site.tick()
    site.read(name="look")
    assert seen() == before
    assert site.commval("diff", "real", "look")[0] == 3


def test_a_standing_failure_is_one_event_and_cites_one_reading(site):
    site.shows["a-2"] = link_down(1, 7)
    site.schedule(**TAINT)
    site.tick()
    records, (first,) = site.records, site.validations
    for _ in range(6):
        site.tick()
    (failure,) = site.status("a-2")["a-2"]["failures"]
    assert (failure["validation"], failure["repeated"]) == (first["metadata"]["name"], False)
    assert (site.records, len(site.validations), site.out) == (records, 3 + 1, ["a-2"])


def test_a_reading_with_on_failure_takes_out_a_node_whose_failure_stood(site):
    site.shows["a-2"] = link_down(1, 7)
    site.read()
    assert site.out == []
    site.read(**TAINT)
    assert site.out == ["a-2"]


def test_the_readings_that_failures_cite_are_bounded():
    site = ReadSite(
        [f"{rack}-1" for rack in "abcdefghijklmnop"], defaults=Defaults(expected_nodes=1)
    )
    site.schedule()
    for node in site.gpus:
        site.shows = {node: link_down(0, 0)}
        site.tick()
    assert set(site.states().values()) == {"failed"}
    assert len(site.validations) == 3 + 10


def crc(*counts):
    return [{"crc": each} for each in counts]


def symbols(*counts):
    return [each if isinstance(each, str) else {"symbol": each} for each in counts]


@pytest.mark.parametrize(
    ("readings", "streak"),
    [
        (symbols(0, 1, 2, 3), 3),
        (symbols(5, 6, 7, 8, 9), 4),
        (symbols(5, 6, 7), None),
        (symbols(5, 6, 7, 8, 8), None),
        (symbols(5, 6, 7, 1, 2, 3), None),
        (symbols(5, 6, 7, "reboot", 8, 9, 10), None),
        (symbols(5, 6, 7, 8, "reboot"), None),
        (symbols(5, 6, 7, "swap", 8, 9, 10), None),
        (symbols(5, 6, "by hand", 7, "restart", 8), 3),
        ([{"remote": n, "discards": n} for n in range(5)], None),
        (crc(0, 29_000, 58_000, 87_000), None),
        (crc(0, 31_000, 62_000, 93_000), 3),
    ],
)
def test_a_link_decays_when_its_errors_grow_in_three_readings_running(site, readings, streak):
    acts = {
        "reboot": lambda: site.reboot("a-2"),
        "swap": lambda: site.gpus["a-2"].__setitem__(1, "GPU-new"),
        "by hand": site.read,
        "restart": site.start_operator,
    }
    site.schedule()
    for each in readings:
        if isinstance(each, str):
            acts[each]()
        else:
            site.shows["a-2"] = counters(1, 7, **each)
            site.tick()
    site.operate()
    labels = {"group": "a.1", "node": "a-2", "gpu": "1", "link": "7"}
    assert site.series(GROWING) == ({"a-2": (labels, streak)} if streak else {})
    assert {each["status"]["phase"] for each in site.validations} == {"Passed"}


def test_status_shows_a_decaying_link_until_the_readings_are_old(site):
    site.now = datetime.now(UTC)  # The command goes by the real clock.
    site.validate()
    site.schedule()
    for count in range(4):
        site.shows["a-2"] = counters(1, 7, recovery_total=count)
        site.tick()
    code, text = site.commval("status")
    assert (code, "keep growing on GPU 1 link 7 (3 readings)" in text) == (0, True), text
    site.api.delete("commvalidationschedules", "watch")
    site.wait(2 * 86400)
    assert site.series(GROWING) == {}
