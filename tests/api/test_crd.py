import json

import pytest

from commval.api.spec import ValidationSpec
from commval.errors import InputError
from commval.loading.loader import load_resources, parse_spec
from lab.fixtures import cluster, shared_lab  # noqa: F401
from tests.api.bad_specs import NO_PLACE_FOR_PASSIVE, SCHEMA_CAN_EXPRESS, resource


@pytest.fixture
def kubectl(cluster):  # noqa: F811
    """Acts in a namespace that no operator watches."""
    cluster.kubectl("apply", "--server-side", "--force-conflicts", "-f", "crds")
    cluster.kubectl("wait", "--for=condition=Established", "-f", "crds")
    cluster.add_namespace("schema")
    yield lambda *arguments, body=None: cluster.run(
        "kubectl", "-n", "schema", *arguments, stdin=json.dumps(body)
    )
    cluster.kubectl("-n", "schema", "delete", "cv", "--all")


@pytest.mark.lab
def test_the_api_server_refuses_what_the_schema_can_express(kubectl):
    for spec, field, _ in SCHEMA_CAN_EXPRESS:
        result = kubectl("create", "--dry-run=server", "-f", "-", body=resource(spec))
        assert result.returncode != 0, f"{spec} was accepted"
        assert field in result.stderr
    for kind, spec, why in NO_PLACE_FOR_PASSIVE:
        body = resource(spec, kind=kind)
        assert why in kubectl("create", "--dry-run=server", "-f", "-", body=body).stderr


@pytest.mark.parametrize(("kind", "spec", "why"), NO_PLACE_FOR_PASSIVE)
def test_the_loader_refuses_a_passive_gate_and_a_passive_only_idle(tmp_path, kind, spec, why):
    (file := tmp_path / "spec.json").write_text(json.dumps(resource(spec, kind=kind)))
    with pytest.raises(InputError, match=why):
        load_resources(file)


@pytest.mark.lab
def test_the_api_server_fills_in_the_models_defaults(kubectl):
    bare = resource({})
    del bare["spec"]
    stored = json.loads(kubectl("create", "-o", "json", "-f", "-", body=bare).stdout)["spec"]
    assert stored["timeouts"]["stall"] == "60s"
    assert stored["target"]["groupBy"] == "clique"
    assert parse_spec(stored) == ValidationSpec()


@pytest.mark.lab
def test_the_api_server_takes_every_example_and_spelling_of_a_size(kubectl):
    spec = {"workloads": [{"type": "allreduce", "sizes": ["1G", "2Gi", "4GiB", 4096, "8192"]}]}
    for result in (
        kubectl("apply", "--dry-run=server", "-f", "examples"),
        kubectl("apply", "--dry-run=server", "-f", "-", body=resource(spec)),
    ):
        assert result.returncode == 0, result.stderr


@pytest.mark.lab
def test_only_suspend_may_change(kubectl):
    spec = {"volumes": [{"name": "a", "emptyDir": {}}], "queueName": "night"}
    assert kubectl("create", "-f", "-", body=resource(spec)).returncode == 0

    def patch(change):
        return kubectl("patch", "cv/check", "--type=merge", "-p", json.dumps({"spec": change}))

    assert patch({"suspend": True}).returncode == 0
    for change in (
        {"profile": "quick"},
        {"image": "added"},
        {"queueName": None},
        {"target": {"groupBy": "node"}},
        {"volumes": [{"name": "b", "emptyDir": {}}]},
    ):
        assert "only suspend may change" in patch(change).stderr, change


@pytest.mark.lab
@pytest.mark.parametrize(
    ("kind", "spec"),
    [
        ("CommValidation", {}),
        ("CommValidationGate", {}),
        ("CommValidationSchedule", {"schedule": "@yearly", "template": {"spec": {}}}),
    ],
)
def test_a_resource_says_that_no_operator_has_seen_it_until_one_has(kubectl, cluster, kind, spec):  # noqa: F811
    note, name = "No operator has seen it. Is its namespace in", f"{kind}/check"
    assert kubectl("create", "-f", "-", body=resource(spec) | {"kind": kind}).returncode == 0
    try:
        assert note in kubectl("get", name).stdout
        assert note in kubectl("describe", name).stdout
        assert kubectl("wait", name, "--for=condition=Complete", "--timeout=0").returncode == 1
        # As the operator writes it.
        patch = json.dumps([{"op": "add", "path": "/status", "value": {"observedGeneration": 1}}])
        kubectl("patch", name, "--subresource=status", "--type=json", "-p", patch)
        assert cluster.api.get(kind, "check", "schema")["status"] == {"observedGeneration": 1}
    finally:
        kubectl("delete", name)
