"""Real `helm install`, `upgrade` and `uninstall`, also in the middle of a run."""

import json
import os

import pytest

from commval_operator.model.names import HOLD_KEY
from lab import crds
from lab.api import condition
from lab.release import CHART, NAME
from lab.waiting import wait_for
from tests.operator.stage import taints_of, validated
from tests.ship.chart import EVERY_OPTION, render
from tests.ship.racks import Racks

pytestmark = pytest.mark.lab

CHILDREN = ("MPIJob", "ComputeDomain")
CHART_KINDS = "deploy,job,pod,svc,sa,role,rolebinding,clusterrole,clusterrolebinding,priorityclass"


def half_done(lab):
    """A validation with one rack judged and one still running."""
    racks = Racks(lab, "done", "running")
    racks.held = {"running"}
    racks.start("nightly", "done", "running")
    racks.launcher("running")
    wait_for(lambda: len(lab.api.list("MPIJob")) == 1 and verdicts(lab)["done"] == "Passed", "one")
    assert racks.get("nightly")["metadata"]["finalizers"]
    return racks


def verdicts(lab):
    shown = lab.run("commval", "report", "nightly", "-o", "json")
    assert shown.stdout, shown.stderr
    report = json.loads(shown.stdout)
    return {group["name"]: group["verdict"] for group in report["groups"]}


def may_patch_nodes(lab):
    account = f"--as=system:serviceaccount:{lab.namespace}:{NAME}"
    return lab.run("kubectl", "auth", "can-i", "patch", "nodes", account).returncode == 0


def test_an_upgrade_in_the_middle_of_a_run_loses_nothing(lab):
    racks = half_done(lab)
    [job] = lab.api.list("MPIJob")
    old_pod = lab.operator.pod()
    assert not may_patch_nodes(lab)

    # Release 0.1.0 had no gates, and Helm adds no CRD in an upgrade.
    lab.kubectl("delete", "crd", "commvalidationgates.commval.dev")
    lab.operator.install({"nodeActions": {"enabled": True}})
    assert "older release's, without CommValidationGate" in lab.run("commval", "doctor").stdout

    assert lab.operator.pod() is not old_pod
    assert may_patch_nodes(lab)
    assert "Helm does not upgrade CRDs" in lab.helm("get", "notes", NAME)
    assert [each["metadata"]["uid"] for each in lab.api.list("MPIJob")] == [job["metadata"]["uid"]]
    racks.release("running")
    assert racks.phase("nightly") == "Passed"

    lab.kubectl("apply", "--server-side", "--force-conflicts", "-f", CHART / "crds")
    lab.kubectl("wait", "--for=condition=Established", "crd/commvalidationgates.commval.dev")
    lab.kubectl("apply", "-f", "examples/gate.yaml")
    wait_for(lambda: "conditions" in lab.api.get("CommValidationGate", "gate")["status"], "a gate")
    lab.nodes.reboot("done-tray-1")
    wait_for(lambda: HOLD_KEY in taints_of(lab, "done-tray-1"), "the hold")
    trays = [tray for rack in racks.trays.values() for tray in rack]
    wait_for(lambda: all(validated(lab, tray) for tray in trays), "the conditions")
    lab.operator.uninstall()
    assert HOLD_KEY in taints_of(lab, "done-tray-1"), "it is still untested"
    assert [validated(lab, tray) for tray in trays] == [None] * 4
    assert all(condition(lab.api.get("Node", tray), "Ready") for tray in trays)


def test_an_uninstall_in_the_middle_of_a_run_frees_the_gpus_and_keeps_the_results(lab):
    racks = half_done(lab)
    racks.held.add("done")  # so that running it twice could never end
    racks.start("waiting", "running")

    lab.operator.uninstall()

    assert [child for kind in CHILDREN for child in lab.api.list(kind)] == []
    assert not lab.compute_domains.deleted_under_pods
    ours = ("get", CHART_KINDS, "-o", "name", "-l", f"app.kubernetes.io/instance={NAME}")
    wait_for(lambda: not lab.kubectl(*ours) and not lab.api.list("Pod"), "the release to go")
    assert not any(each["metadata"].get("finalizers") for each in lab.api.list("CommValidation"))
    assert verdicts(lab) == {"done": "Passed", "running": "Inconclusive"}
    racks.delete("waiting")

    racks.held.remove("running")
    lab.operator.install()
    assert racks.phase("nightly") == "Passed"


def test_the_api_server_accepts_every_option(cluster):
    """With the Prometheus Operator's own CRDs, where the lab has them."""
    pod = {
        "imagePullSecrets": [{"name": "registry"}],
        "podLabels": {"team": "fleet"},
        "podAnnotations": {"note": "1"},
        "nodeSelector": {"pool": "system"},
        "tolerations": [{"operator": "Exists"}],
        "extraEnv": [{"name": "TZ", "value": "UTC"}],
        "bindAddress": "::",
    }
    peers = {"enabled": True, "metricsFrom": [{"namespaceSelector": {}}]}
    objects = render({**EVERY_OPTION, "operator": pod, "networkPolicy": peers}, release="options")
    served = {crd["spec"]["names"]["kind"] for crd in crds.definitions().values()}
    unserved = {"ServiceMonitor", "PrometheusRule"} - served
    items = [item for item in objects if item["kind"] not in unserved]
    result = cluster.run(
        *("kubectl", "create", "--dry-run=server", "--validate=strict", "--warnings-as-errors"),
        "--filename=-",
        stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": items}),
    )
    assert result.returncode == 0, result.stderr
    if unserved:
        assert not os.environ.get(crds.UPSTREAM_VARIABLE), f"no upstream CRD for {unserved}"
        pytest.skip(f"{sorted(unserved)} not checked: set {crds.UPSTREAM_VARIABLE}")
