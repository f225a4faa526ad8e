"""Argo CD's health checks in Lua 5.1, which is the dialect that it runs, and OpenShift's UIDs."""

from pathlib import Path

import pytest
import yaml

from commval.api.status import Phase
from scripts import crds
from tests.ship.chart import container, one, render

CHECKS = Path(__file__).parents[2] / "examples/gitops/argocd-cm.yaml"


def assessed(kind, status=None, **spec):
    from lupa.lua51 import LuaRuntime

    scripts, lua = yaml.safe_load(CHECKS.read_text())["data"], LuaRuntime()
    item = {"metadata": {"generation": 2}, "spec": spec, "status": status}
    lua.globals().obj = lua.table_from(item, recursive=True)
    return lua.execute(scripts[f"resource.customizations.health.commval.dev_{kind}"])


def health(kind, status=None, **spec):
    return assessed(kind, status, **spec).status


@pytest.mark.parametrize("crd", [crds.validation_crd, crds.schedule_crd, crds.gate_crd])
def test_what_no_operator_has_seen_is_progressing_and_says_why(crd):
    spec = crd()["spec"]
    default = spec["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]["default"]
    seen = assessed(spec["names"]["kind"], default)
    assert (seen.status, "watchNamespaces" in seen.message) == ("Progressing", True)


def test_only_a_validation_that_passed_is_healthy():
    for phase in Phase:
        ended = "Healthy" if phase is Phase.PASSED else "Degraded"
        seen = health("CommValidation", {"phase": phase.value})
        assert seen == (ended if phase.is_final else "Progressing")
    assert health("CommValidation") == "Progressing"
    assert health("CommValidation", {"phase": "Pending"}, suspend=True) == "Suspended"


@pytest.mark.parametrize("kind", ["CommValidationSchedule", "CommValidationGate"])
def test_a_schedule_or_gate_is_as_healthy_as_it_is_ready(kind):
    def ready(status, generation=2):
        condition = {"type": "Ready", "status": status, "observedGeneration": generation}
        return health(kind, {"conditions": [condition]})

    seen = [health(kind), ready("True", 1), ready("True"), ready("False")]
    assert seen == ["Progressing", "Progressing", "Healthy", "Degraded"]


def test_the_charts_pods_name_no_uid_where_the_cluster_assigns_one():
    objects = render({"usersAreAssigned": True})
    for kind in ("Deployment", "Job"):
        security = one(objects, kind)["spec"]["template"]["spec"]["securityContext"]
        assert security.keys() == {"runAsNonRoot", "seccompProfile"}
    assert "--users-are-assigned" in container(one(objects, "Deployment"))["args"]
