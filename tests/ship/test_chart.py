"""What the chart renders, without a cluster."""

import json
import re

import pytest
import yaml

from commval import __version__
from commval_operator.arguments import parser, settings_from
from commval_operator.kube.permissions import needed_permissions
from commval_operator.model import names
from commval_operator.settings import Settings
from lab import tools
from lab.release import CHART
from tests.ship.chart import EVERY_OPTION, container, one, render, template

pytestmark = pytest.mark.slow


def grants(objects):
    """Each (namespace, group, resource, verb) that lasting roles give; an empty one is all."""
    return {
        (role["metadata"].get("namespace", ""), group, resource, verb)
        for role in objects
        if role["kind"] in ("Role", "ClusterRole") and "annotations" not in role["metadata"]
        for rule in role["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


def test_the_chart_has_the_package_s_version():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == __version__


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({}, "Set operator.image and workloads.image. No image is published"),
        ({"operator": {"image": "a"}}, "Set workloads.image."),
        ({"workloads": {"image": "a"}}, "Set operator.image."),
    ],
)
def test_a_missing_image_is_named(values, message):
    result = template(values, images=False)
    assert result.returncode != 0
    assert message in result.stderr


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"nodeAction": {"enabled": True}}, "nodeAction"),
        ({"nodeActions": {"enabled": "false"}}, "/nodeActions/enabled"),
        ({"watchNamespaces": "racks"}, "/watchNamespaces"),
        ({"watchNamespaces": ["*"]}, "/watchNamespaces/0"),
        ({"operator": {"metricsPort": 80}}, "/operator/metricsPort"),
        ({"operator": {"metricsPort": 8081}}, "operator.metricsPort"),
        ({"workloads": {"imagePullSecrets": ["name"]}}, "/workloads/imagePullSecrets/0"),
        ({"prometheusRule": {"operatorDown": {"for": "soon"}}}, "/prometheusRule/operatorDown/for"),
    ],
)
def test_a_bad_value_is_named(values, named):
    result = template(values)
    assert result.returncode != 0
    assert named in result.stderr


def test_it_renders_the_same_from_the_values_of_release_0_1_0():
    """As `helm upgrade --reuse-values` gives them. A null takes a default away."""
    added = dict.fromkeys(["nodeNeverTested", "gateWaiting", "gateNotReady"])
    on = {"enabled": True}
    old = {"prometheusRule": on | added, "nodeActions": on | {"maxHeldNodes": None}}
    assert render(old) == render({"prometheusRule": on, "nodeActions": on})
    assert "--defaults={}" in container(one(render({"defaults": None}), "Deployment"))["args"]


def test_every_value_is_documented():
    page = (tools.REPOSITORY / "docs/reference/chart.md").read_text()

    def keys(schema):
        for name, inner in schema.get("properties", {}).items():
            yield name
            yield from keys(inner)

    schema = json.loads((CHART / "values.schema.json").read_text())
    assert [key for key in keys(schema) if not re.search(rf"[`.]{key}[`.]", page)] == ["global"]


def test_only_the_opt_in_lets_the_operator_change_nodes():
    plain, opted_in = render(), render({"nodeActions": {"enabled": True}})
    assert grants(opted_in) - grants(plain) == {
        ("", "", name, "patch") for name in ("nodes", "nodes/status")
    }
    assert {verb for namespace, _, _, verb in grants(plain) if not namespace} == {
        "get",
        "list",
        "watch",
    }
    assert "--node-actions" not in container(one(plain, "Deployment"))["args"]
    assert "--node-actions" in container(one(opted_in, "Deployment"))["args"]


def test_the_operator_has_just_the_rights_that_it_needs_where_it_watches():
    objects = render({"watchNamespaces": ["racks", "123"]})
    assert grants(objects) == set(needed_permissions(Settings(("racks", "123"), "image")))
    for kind in ("Deployment", "Job"):
        watched = [a for a in container(one(objects, kind))["args"] if a.startswith("--namespace")]
        assert watched == ["--namespace=racks", "--namespace=123"]


@pytest.mark.parametrize(("given", "runtime"), [({}, "nvidia"), ({"runtimeClassName": ""}, None)])
def test_only_the_consent_to_passive_readings_lets_it_make_pods(given, runtime):
    objects = render({"passive": {"enabled": True} | given})
    arguments = parser().parse_args(container(one(objects, "Deployment"))["args"])
    settings = settings_from(arguments, "commval")
    assert settings.passive.runtime_class_name == runtime
    assert grants(objects) == set(needed_permissions(settings))
    added = grants(objects) - grants(render({}))
    assert sorted(each[2:] for each in added) == [("pods", "create"), ("pods", "delete")]


def test_releases_in_two_namespaces_share_no_object():
    def identities(namespace):
        return {
            (item["kind"], item["metadata"].get("namespace"), item["metadata"]["name"])
            for item in render(EVERY_OPTION, namespace=namespace)
        }

    assert not identities("one") & identities("two")


def test_the_longest_release_name_still_fits():
    objects = render(EVERY_OPTION, release="a." + "b" * 51)
    for kind in ("Service", "Job"):
        assert re.fullmatch(r"[a-z][-a-z0-9]{0,62}", one(objects, kind)["metadata"]["name"])


def test_the_service_monitor_finds_the_operator_and_keeps_its_labels():
    objects = render(EVERY_OPTION)
    monitor, service = one(objects, "ServiceMonitor")["spec"], one(objects, "Service")
    [endpoint], [port] = monitor["endpoints"], service["spec"]["ports"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert (endpoint["port"], endpoint["honorLabels"]) == (port["name"], True)
    selected = [
        kind
        for kind in ("Deployment", "Job")
        if service["spec"]["selector"].items()
        <= one(objects, kind)["spec"]["template"]["metadata"]["labels"].items()
    ]
    assert selected == ["Deployment"]


def test_the_network_policy_selects_the_pods_of_runs():
    policies = [item for item in render(EVERY_OPTION) if item["kind"] == "NetworkPolicy"]
    runs = {"matchExpressions": [{"key": names.RUN_LABEL, "operator": "Exists"}]}
    assert policies[1]["spec"]["podSelector"] == runs
    assert policies[1]["spec"]["ingress"] == [{"from": [{"podSelector": runs}]}]


def test_the_dashboards_reach_their_config_maps_unchanged():
    maps = [item for item in render(EVERY_OPTION) if item["kind"] == "ConfigMap"]
    assert {name: text for item in maps for name, text in item["data"].items()} == {
        f"commval-{name}": (CHART / "dashboards" / name).read_text()
        for name in ("fleet.json", "rack.json")
    }


def test_each_alert_has_a_runbook_entry_and_only_a_failure_pages():
    url = "https://wiki.example/commval"
    options = {"enabled": True, "runbookUrl": url, "alertLabels": {"team": "fleet"}}
    groups = one(render({"prometheusRule": options}), "PrometheusRule")["spec"]["groups"]
    alerts = [rule for group in groups for rule in group["rules"] if "alert" in rule]
    page = (tools.REPOSITORY / "docs/tasks/alerts.md").read_text()
    assert {rule["alert"] for rule in alerts} == set(re.findall(r"^### (Commval\w+)$", page, re.M))
    for rule in alerts:
        severity = "critical" if rule["alert"] == "CommvalRackFailed" else "warning"
        own = {"namespace": "commval"} if "Operator" in rule["alert"] else {}
        assert rule["labels"] == {"severity": severity, "team": "fleet", **own}
        assert rule["annotations"]["runbook_url"] == f"{url}#{rule['alert'].lower()}"
