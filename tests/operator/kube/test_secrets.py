"""Each route by which a Secret reaches a pod is pointed out to that pod, or refused."""

import json

import pytest

from commval.api.secrets import secret_leaks
from commval.loading.loader import parse_spec
from commval_operator.kube.manifests import plan_for
from commval_operator.kube.parsing import parse_warning
from commval_operator.policy.results.assessment import evidence_in
from tests.cli.test_lint import commval
from tests.operator.builders import run
from tests.operator.controller.test_judging import PAIRS, Cluster, rack
from tests.operator.kube.test_pods import job

KEY = {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "login", "key": "token"}}}
WHOLE = {"secretRef": {"name": "login"}}
SHARED = {"name": "shared", "mountPath": "/shared"}
KEYS = {"name": "keys", "mountPath": "/keys"}
VOLUMES = [{"name": "shared", "emptyDir": {}}, {"name": "keys", "secret": {"secretName": "login"}}]


def variables(pod):
    return {each["name"]: each for each in pod["containers"][0]["env"]}


def overlay(role, **spec):
    return {"podOverlay": {role: {"spec": spec}}}


def test_a_pod_gets_each_secret_variable_again_under_a_name_that_marks_it():
    sources = [WHOLE | {"prefix": "MY_"}, {"configMapRef": {"name": "settings"}}]
    containers = [
        {"name": "worker", "envFrom": sources},
        {"name": "launcher", "env": [KEY, {"name": "PROXY", "value": "me:pw@proxy"}]},
    ]
    _, launcher, worker = job(env=[KEY], **overlay("all", containers=containers))
    for pod in (launcher, worker):
        assert variables(pod)["COMMVAL_SECRET_0_TOKEN"]["valueFrom"] == KEY["valueFrom"]
    copy = WHOLE | {"prefix": "COMMVAL_SECRET_1_MY_"}
    assert worker["containers"][0]["envFrom"] == [*sources, copy]
    assert "PROXY" in variables(launcher)["COMMVAL_ENV_NAMES"]["value"].split()


@pytest.mark.parametrize(
    ("volume", "is_secret"),
    [
        ({"secret": {"secretName": "login"}}, True),
        ({"projected": {"sources": [{"configMap": {}}, {"secret": {"name": "login"}}]}}, True),
        ({"csi": {"driver": "secrets-store.csi.k8s.io"}}, True),
        ({"csi": {"driver": "gcsfuse.csi.storage.gke.io"}}, False),
        ({"configMap": {"name": "settings"}}, False),
    ],
)
def test_a_pod_is_told_where_secrets_are_mounted(volume, is_secret):
    _, _, worker = job(volumes=[{"name": "keys", **volume}], volumeMounts=[KEYS])
    paths = variables(worker)["COMMVAL_PATHS_OF_SECRETS"]["value"].split(":")
    assert ("/keys" in paths, "/home/mpiuser/.ssh" in paths) == (is_secret, True)


def test_a_pod_is_told_where_vault_puts_its_secrets():
    moved = {"metadata": {"annotations": {"vault.hashicorp.com/secret-volume-path-db": "/db"}}}
    _, _, worker = job(podOverlay={"worker": moved})
    assert "/db" in variables(worker)["COMMVAL_PATHS_OF_SECRETS"]["value"].split(":")


def helped(helper, worker=None, *more, **pod):
    worker = {"name": "worker", "volumeMounts": [SHARED]} | (worker or {})
    helpers = [{"name": "helper", "volumeMounts": [SHARED]} | helper, *more]
    return overlay("worker", initContainers=helpers, containers=[worker], volumes=VOLUMES, **pod)


SCRATCH = {"name": "commval-tmp", "mountPath": "/out"}
OTHER = {"name": "other", "mountPath": "/other"}
GO_BETWEEN = {"name": "copier", "volumeMounts": [OTHER, SHARED]}
LAUNCHER = {"name": "launcher"}


def on_one_disk(disk, workers=None, secret_of="helper"):
    """Both pods mount the disk, under different names."""
    containers = [
        {"name": name, "volumeMounts": [OTHER], "env": [KEY] * (name == secret_of)}
        for name in ("launcher", "helper")
    ]
    containers[0]["volumeMounts"] *= secret_of != "helper"
    return overlay("launcher", containers=containers, volumes=[{"name": "other", **disk}]) | {
        "env": [KEY] * (secret_of == "worker"),
        "volumes": [{"name": "shared", **(workers or disk)}],
        "volumeMounts": [SHARED],
    }


@pytest.mark.parametrize(
    ("spec", "told"),
    [
        (helped({"env": [KEY]}), "the key token of the Secret login to the worker"),
        (helped({"envFrom": [WHOLE]}) | {"env": [KEY]}, "pass the Secret login"),
        (helped({"volumeMounts": [SHARED, KEYS]}), "the volume keys to the worker through"),
        (helped({"env": [KEY], "volumeMounts": [SCRATCH]}), "through the volume commval-tmp"),
        (helped({"env": [KEY], "volumeMounts": [OTHER]}, None, GO_BETWEEN), "the volume other"),
        (helped({"env": [KEY], "volumeMounts": []}, shareProcessNamespace=True), "shareProcess"),
        ({"env": [KEY | {"name": "PATH"}]}, "PATH cannot come from a Secret"),
        ({"env": [KEY, {"name": "PYTHONPATH", "value": "/$(TOKEN)"}]}, "worker's PYTHONPATH"),
        (overlay("launcher", containers=[LAUNCHER | {"env": [KEY | {"name": "PATH"}]}]), "PATH"),
        (helped({"env": [KEY], "volumeMounts": []}, hostPID=True), "hostPID"),
        (on_one_disk({"persistentVolumeClaim": {"claimName": "data"}}), "to the worker"),
        (on_one_disk({"hostPath": {"path": "/data"}}), "to the worker"),
        (on_one_disk({"csi": {"driver": "gcsfuse.csi.storage.gke.io"}}), "to the worker"),
        (on_one_disk({"cephfs": {"monitors": ["ceph"]}}), "to the worker"),
        (on_one_disk({"hostPath": {"path": "/a/b"}}, {"hostPath": {"path": "/a/"}}), "worker"),
    ],
)
def test_a_route_that_cannot_be_covered_is_refused(spec, told):
    [leak] = secret_leaks(parse_spec(spec))
    assert told in leak


@pytest.mark.parametrize(
    "spec",
    [
        helped({}),
        on_one_disk({"emptyDir": {}}),
        on_one_disk({"csi": {"driver": "gcsfuse.csi.storage.gke.io", "readOnly": True}}),
        on_one_disk(*({"nfs": {"server": "files", "path": path}} for path in ("/a", "/ab"))),
        on_one_disk({"hostPath": {"path": "/data"}}, secret_of="launcher"),
        on_one_disk({"persistentVolumeClaim": {"claimName": "data"}}, secret_of="worker"),
        helped({"env": [KEY], "volumeMounts": []}),
        helped({"env": [KEY], "volumeMounts": [SHARED | {"readOnly": True}]}),
        helped({"env": [KEY]}) | {"env": [KEY]},
        helped({"env": [KEY]}, {"envFrom": [WHOLE]}),
        helped({"volumeMounts": [SHARED, KEYS]}, {"volumeMounts": [SHARED, KEYS]}),
        {"env": [KEY, {"name": "PATH", "value": "/opt:$(PATH)"}]},
        helped({"envFrom": "nonsense"}) | {"volumes": [{"name": {}}], "volumeMounts": [{}]},
    ],
)
def test_any_other_stays(spec):
    assert not list(secret_leaks(parse_spec(spec)))


def test_lint_and_the_operator_refuse_alike():
    spec = helped({"env": [KEY]})
    resource = {"apiVersion": "commval.dev/v1alpha1", "kind": "CommValidation", "spec": spec}
    linted = commval("lint", "-", stdin=json.dumps(resource | {"metadata": {"name": "v"}}))
    cluster = Cluster(rack("a"))
    cluster.apply("CommValidation", "v", spec | {"workloads": [PAIRS]})
    cluster.operate()
    status = cluster.validation("v").status
    assert (linted.returncode, status.phase, status.findings[0].kind) == (
        2,
        "Inconclusive",
        "SetupError",
    )
    assert all("give it to the worker" in each for each in (linted.stderr, status.message))


def test_the_operator_hides_a_value_that_only_a_helper_has():
    spec = parse_spec(helped({"env": [{"name": "LOGIN", "value": "correct-horse"}]}))
    evidence = evidence_in(b"saw correct-horse", plan_for(spec, "g", run()), spec)
    assert evidence.faults[0].log_excerpt == "saw ${LOGIN}"


@pytest.mark.parametrize(
    ("reason", "message"),
    [
        ("FailedPostStartHook", "Exec lifecycle hook ([login]) failed, message: hunter2"),
        ("Unhealthy", "Readiness probe failed: hunter2"),
        ("Failed", 'runc create failed: invalid environment variable "TOKEN=hunter2\\x00"'),
    ],
)
def test_an_event_that_may_quote_a_container_is_not_quoted(reason, message):
    event = parse_warning({"involvedObject": {}, "reason": reason, "message": message})
    assert (event.reason, "hunter2" in event.message) == (reason, False)
