"""What a validation's report says of the cluster as it is now."""

import json
import shlex

import pytest

from commval.errors import InputError
from commval_cli.cluster.reports import find_validation
from commval_operator.kube.client import ApiError
from commval_operator.model import names
from lab.simulated_rack import DeadLinks
from tests.cli.cluster.test_doctor import workload
from tests.operator.health.test_failures import TAINT, TRAYS, WHY, breaks, failed
from tests.operator.site import QUICK, Site

NIGHT = {"name": "night"}
HOLD = "commval hold {} -n ns --reason 'failed night'"


def schedulable(site, *words):
    report = json.loads(site.commval("report", "night", "-o", "json", *words)[1])
    return [(each["nodes"], each["command"]) for each in report["schedulable"]]


def refuse(site, *plurals):
    """The user may not read these."""
    request = site.person._json

    def checked(method, path, *rest, **options):
        if any(f"/{each}" in path for each in plurals):
            raise ApiError(403, "forbidden")
        return request(method, path, *rest, **options)

    site.person._json = checked


def install(site, *flags):
    deployment = workload("commval", ["run", "--workloads-image=i", *flags])
    labels = {"app.kubernetes.io/name": "commval", "app.kubernetes.io/component": "operator"}
    deployment["metadata"]["labels"] = labels
    site.api.create("deployments", deployment)


def failed_rack(*tested, **spec):
    site = Site([*TRAYS, "a-4", "b-1", "b-2"])
    site.faults = {gpu: DeadLinks for name in [*TRAYS, "a-4"] for gpu in site.gpus[name]}
    assert site.validate(*tested, **NIGHT, **spec)["phase"] == "Failed"
    return site


@pytest.mark.parametrize("may_read_nodes", [True, False])
@pytest.mark.parametrize(
    ("action", "takes_jobs"), [("None", True), ("Label", True), ("Taint", False), ("Cordon", False)]
)
def test_a_failed_node_is_named_unless_an_action_keeps_it_out(action, takes_jobs, may_read_nodes):
    site = failed(spec=NIGHT | {"onFailure": {"action": action}})
    refuse(site, *[] if may_read_nodes else ["nodes"])
    assert schedulable(site) == [(["a-1"], HOLD.format("a-1"))] * takes_jobs
    said = site.commval("report", "night")[1]
    assert ("You may not read nodes" in said) == (takes_jobs and not may_read_nodes)


@pytest.mark.parametrize(("tested", "nodes"), [((), [*TRAYS, "a-4"]), (TRAYS, TRAYS)])
def test_the_command_keeps_a_failed_rack_out(tested, nodes):
    site = failed_rack(*tested)
    assert schedulable(site) == [(nodes, command := HOLD.format("--rack a.1"))]
    opening = site.commval("report", "night")[1].partition("\n\n")[0]
    assert f"\nJobs can still land on a-[1-{len(nodes)}], which failed" in opening
    assert f"\n  {command}" in opening
    header = site.commval("report", "night", "-o", "html")[1].partition("</header>")[0]
    assert "Jobs can still land on a-[1-" in header
    assert site.commval(*shlex.split(command)[1:])[0] == 0
    assert (site.out, schedulable(site)) == ([*TRAYS, "a-4"], [])


def test_it_is_said_while_the_rack_s_untested_trays_take_jobs():
    site = failed_rack(*TRAYS)
    site.commval("hold", *TRAYS, *WHY)
    assert schedulable(site) == [([], HOLD.format("--rack a.1"))]
    said = site.commval("report", "night")[1]
    assert "\nJobs can still land on a-4, untested since the rack failed" in said


def test_a_rack_is_not_named_while_its_hold_is_on_the_way():
    site = failed_rack(*TRAYS, **TAINT)
    site.stop_operator()
    site.untaint("a-1", names.HOLD_KEY)
    assert ("a-1" in site.out, schedulable(site)) == (False, [])


def test_another_rack_s_ticket_does_not_say_it():
    site = failed_rack()
    assert schedulable(site, "--group", "b.1") == []
    assert schedulable(site, "--node", "a-2") == schedulable(site)


@pytest.mark.parametrize(
    "change",
    [
        lambda site: site.validate(*TRAYS),
        lambda site: site.commval("release", "a-1", *WHY),
        lambda site: site.api.patch("nodes", "a-1", {"spec": {"unschedulable": True}}),
        lambda site: site.api.delete("nodes", "a-1"),
    ],
    ids=["repaired", "waived", "cordoned", "gone"],
)
def test_it_is_said_only_while_it_is_so(change):
    site = failed(spec=NIGHT)
    change(site)
    assert schedulable(site) == []


def test_it_is_still_said_once_a_later_run_has_shown_the_same_fault():
    site = failed(spec=NIGHT)
    breaks(site)
    site.validate()
    assert schedulable(site) == [(["a-1"], HOLD.format("a-1"))]


def test_it_is_not_said_between_the_verdict_and_the_taint():
    site = Site()
    breaks(site)
    site.apply("CommValidation", "night", QUICK | TAINT)
    site.wait(11)
    site.end_launchers()
    said = []
    site.operator.client.before_write = lambda *_: said.append(schedulable(site))
    site.wait(1)
    assert (site.out, len(said) > 3, any(said)) == (["a-1"], True, False)


def test_a_tray_over_the_cap_is_named():
    site = Site(max_quarantined_nodes=1)
    breaks(site, "a-1")
    breaks(site, "a-2")
    site.validate(**NIGHT, **TAINT)
    assert (site.out, schedulable(site)) == (["a-1"], [(["a-2"], HOLD.format("a-2"))])


def test_a_rehearsal_fails_no_node():
    site = failed(spec={})
    breaks(site)
    assert site.validate(**NIGHT, backend="cpu", gpusPerNode=4)["phase"] == "Failed"
    assert schedulable(site) == []


def test_without_node_actions_the_command_is_a_cordon():
    site = failed(spec=NIGHT | TAINT, node_actions=False)
    install(site)
    assert schedulable(site) == [(["a-1"], "kubectl cordon a-1")]


def test_a_pass_reads_no_nodes_and_no_records():
    site, paths = Site(), []
    site.validate(**NIGHT)
    request = site.person._json
    site.person._json = lambda *words, **more: paths.append(words[1]) or request(*words, **more)
    assert schedulable(site) == []
    assert [path for path in paths if "/nodes" in path or "record" in path] == []


@pytest.mark.parametrize(("busy", "notes"), [([], []), (["a-1"], ["about the 1 that was in use."])])
def test_only_nodes_that_were_in_use_are_said_to_have_been(busy, notes):
    site = Site()
    for name in busy:
        site.occupy(name)
    site.validate(**NIGHT, target={"onlyIdle": True})
    report = json.loads(site.commval("report", "night", "-o", "json")[1])
    assert [note.partition("says nothing ")[2] for note in report["notes"]] == notes


def test_a_namespace_that_is_not_watched_is_named_and_not_waited_for():
    site = Site()
    site.stop_operator()
    install(site, "--namespace=racks")
    site.apply("CommValidation", "night", QUICK)
    code, said = site.commval("report", "night", "--wait")
    assert (code, "No operator serves namespace ns, so it will not run." in said) == (3, True)
    assert "Apply it in racks, or add ns to the chart's watchNamespaces." in said
    with pytest.raises(InputError, match="there is one in ns, so pass -n ns"):
        find_validation(site.person, "racks", "night")
