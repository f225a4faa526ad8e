"""`commval diagnose --pods`, with the real operator around an API server in memory."""

import copy
import json

import pytest

from commval.diagnosis.pods import JobPod, place_on_nodes
from commval.evidence.job import Place
from commval.importers.groups import Contents
from tests.diagnosis.lines import raised, started, waiting
from tests.operator.readings import ReadSite, link_down

TRAYS = ("a-1", "a-2", "a-3")


def run_job(site, logs, before=None, ended=None):
    """A pod on each tray. `before` are the logs of previous containers, by the pods' numbers."""
    for number, tray in enumerate(TRAYS):
        name, restarted = f"train-worker-{number}", number in (before or {})
        container = {"name": "main", "resources": {"limits": {"nvidia.com/gpu": "4"}}}
        status = {"name": "main", "state": {"running": {}}, "restartCount": int(restarted)}
        status |= {"lastState": {"terminated": ended or {}}} if restarted else {}
        pod = {
            "metadata": {"name": name, "namespace": "team", "labels": {"job": "train"}},
            "spec": {"nodeName": tray, "containers": [container]},
            "status": {"phase": "Running", "containerStatuses": [status]},
        }
        site.api.create("pods", pod)
        site.api.logs[name] = logs[number].encode()
        site.api.logs[f"{name} before"] = (before or {}).get(number, "").encode()


def late(*ranks):
    return [waiting({*range(4 * pod, 4 * pod + 4)} - {*ranks}) for pod in range(3)]


def diagnose(site, *flags):
    code, output = site.commval("diagnose", "--pods", "job=train", "-o", "json", *flags)
    return code, json.loads(output[output.index("{\n") :])["diagnosis"]


@pytest.fixture
def site():
    return ReadSite(TRAYS)


def test_a_late_rank_on_a_clean_node_blames_no_hardware(site):
    run_job(site, late(6))
    pods = copy.deepcopy(site.api.list("pods"))
    code, found = diagnose(site)
    assert (code, found["cause"], found["ranks"]) == (3, "Unknown", [6])
    assert (found["details"][0]["host"], found["nodes"][0]["state"]) == ("a-2", "never-tested")
    assert "passive reading of the job's nodes showed no fault" in found["notes"][-1]
    assert site.api.list("pods") == pods
    assert found["command"] == "commval start --node a-2 --wait-for-busy -n ns"
    assert site.commval(*found["command"].split()[1:], "--detach")[0] == 0


def test_a_dead_link_on_the_late_ranks_node_is_the_cause(site):
    run_job(site, late(6))
    site.shows["a-2"] = link_down(2, 7)
    code, found = diagnose(site)
    assert (code, found["cause"], found["ranks"]) == (1, "Hardware", [6])
    assert "a-2 GPU 2" in found["summary"]
    assert not site.out
    # The reading has entered the record, which now says the same by itself.
    code, found = diagnose(site, "--no-passive")
    assert (code, found["cause"], found["nodes"][0]["state"]) == (1, "Hardware", "failed")
    assert "LinkDown of GPU 2" in found["nodes"][0]["history"][0]
    assert found["command"] == "commval retest a-2 -n ns"


def test_a_dead_link_elsewhere_is_told_and_explains_no_late_rank(site):
    run_job(site, late(6))
    site.shows["a-3"] = link_down(0, 1)
    code, text = site.commval("diagnose", "--pods", "job=train")
    assert (code, "UNKNOWN  Rank 6" in text, "Also LinkDown: a-3 GPU 0" in text) == (1, True, True)
    assert text.endswith("commval start --node a-2 --wait-for-busy -n ns\n")


def test_a_job_that_has_printed_nothing_has_all_its_nodes_tested(site):
    run_job(site, ["step 1\n"] * 3)
    code, found = diagnose(site)
    assert (code, found["cause"], found["ranks"]) == (3, "Unknown", [])
    assert "'a-[1-3]'" in found["command"]


def test_the_last_rank_is_missed_though_no_log_says_how_many_there_are(site):
    run_job(site, late(11))
    assert diagnose(site, "--no-passive")[1]["ranks"] == [11]


def test_a_previous_containers_error_blames_its_node_and_not_its_pod(site):
    error = raised(9, "RuntimeError: CUDA error: uncorrectable ECC error encountered")
    run_job(site, [*late()[:2], ""], before={2: started(12, host="train-worker-{}") + error})
    code, found = diagnose(site, "--no-passive")
    assert (code, found["cause"], found["ranks"]) == (1, "Hardware", [9])
    assert "Seen on a-3" in found["summary"]
    assert not site.validations


def test_a_container_that_ran_out_of_memory_is_a_set_up_mistake(site):
    run_job(site, [*late()[:2], ""], before={2: ""}, ended={"reason": "OOMKilled"})
    assert diagnose(site)[1]["cause"] == "Setup"


@pytest.mark.parametrize("ended", [{"reason": "OOMKilled"}, {}])
def test_a_previous_container_is_left_out_once_the_job_has_run_on(site, ended):
    run_job(site, late(6), before={2: raised(9, "KeyError: 'x'")}, ended=ended)
    found = diagnose(site, "--no-passive")[1]
    assert (found["cause"], found["ranks"]) == ("Unknown", [6])
    assert "train-worker-2/main (previous), which is left out" in found["notes"][0]


def test_a_previous_container_that_ended_long_ago_is_left_out(site):
    ended = {"finishedAt": "2020-01-01T00:00:00Z"}
    run_job(site, ["step 1\n"] * 3, before={2: raised(9, "KeyError: 'x'")}, ended=ended)
    assert diagnose(site, "--no-passive")[1]["ranks"] == []


def test_a_node_that_has_gone_is_told_and_the_others_are_not_suspected(site):
    run_job(site, [*late()[:2], ""])
    site.api.delete("nodes", "a-3")
    found = diagnose(site, "--no-passive")[1]
    assert (found["ranks"], found.get("command")) == ([8, 9, 10, 11], None)
    assert "a-3, which the cluster no longer has" in found["notes"][0]


def test_a_pod_that_has_not_started_is_a_set_up_mistake(site):
    run_job(site, [""] * 3)
    stuck = [{"name": "main", "state": {"waiting": {"reason": "ImagePullBackOff"}}}]
    status = {"phase": "Pending", "containerStatuses": stuck}
    site.api.patch("pods", "train-worker-1", {"status": status}, "team")
    found = diagnose(site, "--no-passive")[1]
    assert (found["cause"], found.get("command")) == ("Setup", None)
    assert "train-worker-1 is ImagePullBackOff" in found["summary"]


def test_a_pod_of_an_earlier_attempt_adds_no_rank_and_no_cause(site):
    run_job(site, late(6))
    old = copy.deepcopy(site.api.get("pods", "train-worker-2", "team"))
    ended = {"terminated": {"reason": "OOMKilled", "finishedAt": "2020-01-01T00:00:00Z"}}
    old["metadata"] = {"name": "train-old", "namespace": "team", "labels": {"job": "train"}}
    old["status"] = {"phase": "Failed", "containerStatuses": [{"name": "main", "state": ended}]}
    site.api.create("pods", old)
    found = diagnose(site, "--no-passive")[1]
    assert (found["cause"], found["ranks"]) == ("Unknown", [6])


def test_an_error_that_a_worker_passes_on_does_not_blame_that_workers_node(site):
    run_job(
        site, [raised(6, "RuntimeError: CUDA error: uncorrectable ECC error encountered"), "", ""]
    )
    found = diagnose(site, "--no-passive")[1]
    assert (found["cause"], "a-1" in found["summary"]) == ("Hardware", False)


def test_pods_with_claims_are_taken_to_hold_as_many_ranks_as_any_shows():
    contents, pods = Contents(), [JobPod(f"p{n}", f"n{n}", (), 0, n) for n in range(2)]
    contents.job.places = {rank: Place(f"p{rank // 4}", f"p{rank // 4}") for rank in range(7)}
    place_on_nodes(contents, pods)
    assert (contents.job.size, contents.job.place(7).host) == (8, "n1")


@pytest.mark.parametrize(
    ("said", "ordinals", "node"),
    [
        ({0: "p0", 9: "p2"}, [0, 1, 2], "n1"),
        ({0: "p0"}, [0, 1, 2], "n1"),
        # The launcher chose another order, so only the one pod that is left over can be placed.
        ({0: "p1"}, [0, 1, 2], None),
        ({0: "p1", 9: "p0"}, [0, 1, 2], "n2"),
        ({0: "p0"}, [0, 0, 1], None),
        ({0: "p0", 1: "p1"}, [0, 1, 2], None),
        (dict.fromkeys([0, 1, 2, 3, 4, 5], "p0"), [0, 1, 2], None),
        ({}, [0, 1, 2], None),
    ],
)
def test_a_silent_rank_is_placed_only_where_the_others_show_the_order(said, ordinals, node):
    contents = Contents()
    contents.job.places = {rank: Place(pod, pod) for rank, pod in said.items()}
    place_on_nodes(contents, [JobPod(f"p{n}", f"n{n}", (), 4, e) for n, e in enumerate(ordinals)])
    assert contents.job.place(5).host == node
