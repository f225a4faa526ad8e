"""Passive readings, with the real operator and commands around an API server in memory."""

import json
from concurrent.futures import wait
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from unittest.mock import Mock

import pytest
from prometheus_client import generate_latest

from commval_cli.cluster import by_hand
from commval_cli.cluster.passive import passive_access
from commval_operator.kube.client import ApiError
from commval_operator.metrics.collector import OperatorCollector
from commval_operator.model import actions as do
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


def failures(site, node):
    found = site.status(node)[node]["failures"]
    return [(each["kind"], each["validation"], each["repeated"]) for each in found]


def switch_out(gpus):
    for gpu in range(4):
        link_down(gpu, 7)(gpus)


def loop(site, passes, seconds=1):
    """Only the operator's own loop remembers what was refused."""
    for _ in range(passes):
        site.now += timedelta(seconds=seconds)
        site.operator.run_once()
        under_way = [*site.operator._dispatcher._futures.values(), site.operator._nodes._listing]
        wait(filter(None, under_way))


def read_meanwhile(site, name="look"):
    """Starts a reading and ends its readers, but no launcher."""
    site.apply("CommValidation", name, PASSIVE | TAINT)
    site.wait(1)
    site.end_readers()
    site.wait(1)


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
    loop(site, 20)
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


def test_driver_work_on_one_node_leaves_the_others_to_be_read(site):
    site.apply("CommValidation", "look", PASSIVE)
    site.wait(1)
    site.upgrade("a-1", state="upgrade-required")
    site.wait(1)
    assert sorted(site.readers) == ["a-2", "a-3"]
    site.run(1)
    status = site.validations[0]["status"]
    assert (kinds(status), status["coverage"]["testedNodes"]) == ([("SetupError", [])], 2)
    assert "made way for work on the driver" in status["message"]


def test_readers_go_even_if_the_operator_was_away_past_the_deadline(site):
    site.apply("CommValidation", "look", PASSIVE)
    site.wait(1)
    site.end_readers()
    actions = []
    while not any(isinstance(e, do.SaveRun) and e.run.stopping_since for e in actions):
        site.carry_out(steps := site.decide()[0])
        actions = [each for step in steps for each in step.actions]
    site.now += timedelta(seconds=130)
    site.wait(1)
    assert (site.validations[0]["status"]["phase"], site.readers) == ("Passed", {})


def test_readers_that_may_not_be_deleted_hold_nothing_up_and_cannot_linger(site):
    request, events = site.api.request, {}

    def refuse(method, path, body, content_type):
        if method == "DELETE" and "/pods/" in path:
            raise ApiError(403, 'cannot delete resource "pods"')
        if "/events" in path and body:
            events[body["reason"]] = body["message"]
        return request(method, path, body, content_type)

    site.apply("CommValidation", "look", PASSIVE)
    site.wait(1)
    site.settings, site.api.request = replace(site.settings, passive=None), refuse
    site.start_operator(operate=False)
    loop(site, 30, seconds=10)
    (look,), pod, told = site.validations, site.readers["a-1"], events["TeardownSlow"]
    assert look["status"]["phase"] == "Inconclusive"
    assert not look["metadata"].get("finalizers")
    assert f"{names.RUN_LABEL}={pod['metadata']['labels'][names.RUN_LABEL]}" in told
    assert pod["spec"]["activeDeadlineSeconds"] == 180
    assert [e["uid"] for e in pod["metadata"]["ownerReferences"]] == [look["metadata"]["uid"]]


def test_doctor_fails_a_schedule_that_lacks_consent():
    site = ReadSite(passive=None)
    asked = site.operator.client, site.settings.namespaces[0], [], site.settings
    assert passive_access(*asked).health == "ok"
    site.schedule()
    assert passive_access(*asked).health == "failed"


def test_a_rack_that_labels_show_split_is_not_failed():
    site = ReadSite(defaults=Defaults(expected_nodes=3, rack_label="rack"))
    for node in TRAYS:
        site.edit(node, {"rack": "a", names.CLIQUE_LABEL: "a.0" if node == "a-2" else "a.1"})
    assert (site.read(**TAINT)["phase"], site.out) == ("Inconclusive", [])


def test_a_failure_stands_through_clean_readings_until_a_retest_moves_data(site):
    site.validate()
    site.shows["a-2"] = link_down(1, 7)
    assert kinds(site.read(**TAINT, timeouts={"run": "30s"})) == [("LinkDown", ["a-2"])]
    site.shows.clear()
    site.reboot("a-2")
    assert site.read()["phase"] == "Passed"
    assert (site.state("a-2"), site.out) == ("failed", ["a-2"])
    assert "mnnvl-bandwidth" in site.status("a-2")["a-2"]["failures"][0]["until"]
    assert site.commval("retest", "a-2")[0] == 0
    assert (site.state("a-2"), site.out) == ("fit", [])
    assert "timeouts" not in site.validations[-1]["spec"]


def test_a_node_with_one_gpu_is_released_and_not_retested():
    site = ReadSite(["l-1"], gpus=1, product="NVIDIA-L40S")
    site.edit("l-1", {names.CLIQUE_LABEL: None})
    site.shows["l-1"] = lambda gpus: setattr(gpus[0].conditions, "remap_failed", True)
    site.read(**TAINT)
    (advice,) = site.status("l-1")["l-1"]["needs"]
    assert ("commval release l-1" in advice, "commval retest" in advice) == (True, False)


def test_a_pass_that_began_before_the_last_sighting_clears_nothing(site):
    site.shows["a-2"] = link_down(1, 7)
    site.read(name="first", **TAINT)
    site.apply("CommValidation", "traffic", QUICK)
    site.wait(1)
    site.wait(60)
    read_meanwhile(site)
    site.run(1)
    assert (failures(site, "a-2"), site.out) == ([("LinkDown", "first", False)], ["a-2"])


def test_a_reading_from_before_a_retest_does_not_fail_the_tray_again(site):
    site.shows["a-2"] = link_down(1, 7)
    site.read()
    site.stuck["a-1"] = {"reason": "ContainerCreating"}
    read_meanwhile(site)
    assert site.commval("retest", "a-2")[0] == 0
    site.wait(125)
    assert site.api.get("commvalidations", "look")["status"]["phase"] == "Failed"
    assert (site.state("a-2"), site.out) == ("fit", [])


@pytest.mark.parametrize(
    ("fault", "first", "second", "cited"),
    [
        ({"a-2": link_down(1, 7)}, [], ["a-2"], ["first"]),
        ({"a-2": link_down(1, 7)}, ["a-2"], [], ["first"]),
        (dict.fromkeys(TRAYS, switch_out), [], ["a-2"], ["first"]),
        (dict.fromkeys(TRAYS, switch_out), ["a-2"], [], ["first", "second"]),
    ],
)
def test_only_a_racks_failure_is_news_to_a_tray_that_showed_it(site, fault, first, second, cited):
    site.shows = fault
    site.read(*first, name="first")
    site.read(*second, name="second")
    assert failures(site, "a-2") == [("LinkDown", name, False) for name in cited]


def test_a_clean_reading_of_its_successor_leaves_a_machine_its_quarantine(site):
    site.shows["a-2"] = link_down(1, 7)
    site.read(**TAINT)
    site.shows.clear()
    machine, gpus = site.api.get("nodes", "a-2")["status"]["nodeInfo"], site.gpus.pop("a-2")
    site.api.delete("nodes", "a-2")
    site.operate()
    site.register("a-2")
    site.read()
    site.register("b-1")
    site.gpus["b-1"] = gpus
    site.edit("b-1", nodeInfo=machine)
    site.wait(3)
    assert (site.state("b-1"), "b-1" in site.out) == ("failed", True)


def test_a_first_reading_takes_nothing_from_a_pass_that_awaits_its_comparison():
    site = ReadSite([f"{r}-{n}" for r in "abcd" for n in "12"], defaults=Defaults(expected_nodes=2))
    site.apply("CommValidation", "fleet", QUICK | {"maxParallelGroups": 1})
    site.wait(1)
    site.end_launchers()
    site.wait(1)
    read_meanwhile(site)
    site.run(1)
    (entry,) = (json.loads(e["data"]["a-1"]) for e in site.records if "a-1" in e["data"])
    assert (site.state("a-1"), "nccl" in entry["versions"]) == ("fit", True)
    assert entry["parts"][0]["bandwidth"]


def test_a_switch_that_fails_blames_no_tray(site):
    site.shows = dict.fromkeys(TRAYS, switch_out)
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
    first = site.validations[0]["metadata"]["name"]
    for _ in range(6):
        site.reboot("a-2")
        site.tick()
    assert failures(site, "a-2") == [("LinkDown", first, False)]
    assert (site.history("a-2"), len(site.validations), site.out) == (["Failed"], 3 + 1, ["a-2"])
    # It was last seen in this boot, so no unattended pass clears it.
    site.api.delete("commvalidationschedules", "watch")
    site.apply("CommValidationSchedule", "night", {"schedule": "*/5 * * * *"})
    site.tick()
    assert (site.state("a-2"), site.state("a-1")) == ("failed", "fit")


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
    ("readings", "grown"),
    [
        (symbols(0, 1, 2, 3), 3),
        (symbols(5, 6, 7, 8, 9), 4),
        (symbols(5, 6, 7), None),
        (symbols(0, 1, 1, 2, 2, 3, 3), 3),
        (symbols(0, 1, 2, 3, 3, 3, 3, 3), None),
        (symbols(0, 1, 2, 3, 0, 0, 0, 0), None),
        (symbols(5, 6, 1, 2), None),
        (symbols(5, 6, 7, "no links", "no counters", 8), 3),
        (symbols(5, 6, 7, 8, *["no links"] * 4), 3),
        (symbols("training", 5, 6, 7), None),
        (symbols(0, "training", 5, 6, 7), None),
        (symbols(5, 6, 7, "reboot", 8, 9, 10), None),
        (symbols(5, 6, 7, 8, "reboot"), None),
        (symbols(5, 6, 7, "swap", 8, 9, 10), None),
        (symbols(5, 6, "by hand", 7, "restart", 8), 3),
        ([{"remote": n, "discards": n} for n in range(5)], None),
        (crc(0, 29_000, 58_000, 87_000), None),
        (crc(0, 31_000, 62_000, 93_000), 3),
    ],
)
def test_a_link_decays_while_its_errors_grew_in_3_of_its_last_6_readings(site, readings, grown):
    def tick(edit):
        site.shows["a-2"] = edit
        site.tick()

    def training(gpus):
        gpus[1].links[7].active, gpus[1].uptime_seconds = False, 60

    acts = {
        "no links": lambda: tick(lambda gpus: gpus[1].links.clear()),
        "no counters": lambda: tick(lambda gpus: gpus[1].links[7].counters.clear()),
        "training": lambda: tick(training),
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
            tick(counters(1, 7, **each))
    site.operate()
    labels = {"group": "a.1", "node": "a-2", "gpu": "1", "link": "7"}
    assert site.series(GROWING) == ({"a-2": (labels, grown)} if grown else {})
    assert "Failed" not in {each["status"]["phase"] for each in site.validations}


def test_status_shows_a_decaying_link_until_the_readings_are_old(site):
    site.now = datetime.now(UTC)  # The command goes by the real clock.
    site.validate()
    site.schedule()
    for count in range(4):
        site.shows["a-2"] = counters(1, 7, recovery_total=count)
        site.tick()
    code, text = site.commval("status")
    assert (code, "keep growing on GPU 1 link 7 (3 of 6 readings)" in text) == (0, True), text
    # Another GPU's counts do not keep it fresh.
    site.shows["a-2"] = lambda gpus: (gpus[1].links.clear(), counters(0, 0, symbol=1)(gpus))
    site.run(2 * 86400)
    assert site.series(GROWING) == {}


def remap_pending(readings):
    readings[1].conditions.remap_pending = True


def test_a_release_outlasts_a_reading_from_before_it_and_no_later_one(site, monkeypatch):
    site.shows["a-2"] = remap_pending
    site.read(**TAINT)
    site.stuck["a-1"] = {"reason": "ContainerCreating"}
    site.apply("CommValidation", "slow", PASSIVE | TAINT)
    site.wait(1)
    site.end_readers()
    site.wait(60)
    monkeypatch.setattr(by_hand, "datetime", Mock(now=lambda _: site.now))
    assert site.commval("release", "a-2", "--reason", "reset")[0] == 0
    site.wait(125)
    site.wait(1)
    assert site.api.get("commvalidations", "slow")["status"]["phase"] == "Failed"
    assert not site.out
    site.stuck.clear()
    site.read(**TAINT)
    assert list(site.out) == ["a-2"]


def test_a_gpus_own_fault_is_retested_alone_in_a_busy_rack(site):
    site.validate()
    site.occupy(*TRAYS)
    site.shows["a-2"] = remap_pending
    site.read(**TAINT)
    site.vacate("a-2")
    assert (site.commval("retest", "a-2")[0], list(site.out)) == (0, [])


def test_a_removed_gpus_history_has_the_failure_that_a_reading_found_in_its_tray(site):
    site.validate()
    site.wait(3600)
    site.shows["a-2"] = lambda readings: [link_down(gpu, 7)(readings) for gpu in range(4)]
    site.read()
    removed = site.gpus["a-2"][1]
    site.wait(3600)
    site.swap("a-2", 1)
    site.validate()
    assert "Failed" in site.commval("history", "--serial", removed)[1]
