"""Stand-in nodes run pods as a kubelet would, as far as the operator can tell."""

import pytest

from lab.api import ApiError, condition
from lab.standins.behaviours import IDLE, ROLE_LABEL, Script, Stuck
from lab.standins.compute_domains import DOMAIN_LABEL
from lab.waiting import wait_for
from tests.lab.jobs import NODE_NAME, await_phase, compute_domain, container, pod

pytestmark = pytest.mark.lab

ANY_TAINT = [{"operator": "Exists"}]


def ending(status):
    state = status["containerStatuses"][0]["state"]["terminated"]
    return state["exitCode"], state["reason"]


def claiming(name, domain):
    main = container("true", resources={"claims": [{"name": "channel"}]})
    claims = [{"name": "channel", "resourceClaimTemplateName": domain}]
    return pod(name, main, resourceClaims=claims, tolerations=ANY_TAINT)


def test_a_pod_runs_its_command_with_its_own_variables_and_files(cluster, monkeypatch):
    monkeypatch.setenv("FROM_THE_LAB", "leaked")
    main = container(
        "sh",
        "-c",
        "echo $NODE $(GREETING) ${FROM_THE_LAB:-clean}; cat /etc/plan/file; exit 7",
        env=[NODE_NAME, {"name": "GREETING", "value": "on-$(NODE)"}],
        volumeMounts=[{"name": "plan", "mountPath": "/etc/plan"}],
    )
    cluster.api.create(pod("one", main, volumes=[{"name": "plan", "configMap": {"name": "plan"}}]))
    wait_for(lambda: "not found" in str(cluster.api.get("Pod", "one")["status"]), "a complaint")

    cluster.kubectl("create", "configmap", "plan", "--from-literal=file=content")

    assert ending(await_phase(cluster, "one", "Failed")) == (7, "Error")
    assert cluster.kubectl("logs", "one") == "system on-system clean\ncontent"
    assert cluster.kubectl("logs", "one", "--tail=1", "--limit-bytes=4", "--follow") == "cont"


def test_a_pod_has_only_its_service_accounts_rights(cluster):
    cluster.api.create(pod("one", container("kubectl", "get", "nodes")))
    await_phase(cluster, "one", "Failed")
    assert 'User "system:serviceaccount:commval:default" cannot list' in cluster.kubectl(
        "logs", "one"
    )


def test_the_namespace_is_restricted(cluster):
    with pytest.raises(ApiError, match='violates PodSecurity "restricted'):
        cluster.api.create(pod("one", container("true", securityContext={})))


def test_a_fault_follows_its_node(cluster):
    faulty, healthy = cluster.nodes.add_rack("rack")
    cluster.nodes.set_fault(faulty, "bitflip:rank=1")
    for node in (faulty, healthy):
        worker = pod(node, container("sh", "-c", 'printf %s "$COMMVAL_INJECT"'), nodeName=node)
        worker["metadata"]["labels"] = {ROLE_LABEL: "worker"}
        cluster.api.create(worker)
        await_phase(cluster, node, "Succeeded")
    assert (cluster.api.log(faulty), cluster.api.log(healthy)) == (b"bitflip:rank=1", b"")


def test_a_deleted_pod_gets_sigterm_and_its_grace_period(cluster, tmp_path):
    script = f"trap 'sleep 0.2; touch {tmp_path}/done; exit' TERM; echo up; sleep 600 & wait"
    cluster.api.create(pod("one", container("sh", "-c", script)))
    await_phase(cluster, "one", "Running")
    wait_for(lambda: cluster.api.log("one"), "the trap")
    cluster.kubectl("delete", "pod", "one")
    assert (tmp_path / "done").exists()


def test_mishaps(cluster):
    cluster.kubelet.rules.append(lambda _: Stuck())
    cluster.api.create(pod("one", container("sleep", "600")))
    wait_for(lambda: "ImagePullBackOff" in cluster.kubectl("get", "pod", "one"), "a failed pull")
    cluster.kubelet.rules.clear()
    await_phase(cluster, "one", "Running")

    cluster.kubelet.pod("one").oom_kill()

    assert ending(await_phase(cluster, "one", "Failed")) == (137, "OOMKilled")


def test_scripted_logs_are_served_byte_for_byte_or_lost(cluster):
    logs = {"binary": b"\xff\xfe\r\n", "lost": None}
    cluster.kubelet.rules.append(lambda pod: Script(logs[pod["metadata"]["name"]]))
    for name in logs:
        cluster.api.create(pod(name, container("false")))
        await_phase(cluster, name, "Succeeded")
    assert cluster.api.log("binary") == logs["binary"]
    with pytest.raises(ApiError, match="not available"):
        cluster.api.log("lost")


def test_a_node_holds_one_channel_until_its_pod_is_gone(cluster):
    (node,) = cluster.nodes.add_rack("rack", nodes=1)
    cluster.kubelet.rules.append(lambda _: IDLE)
    uids = {n: cluster.api.create(compute_domain(n))["metadata"]["uid"] for n in ("a", "b")}

    def label():
        return cluster.api.get("Node", node)["metadata"]["labels"].get(DOMAIN_LABEL)

    cluster.api.create(claiming("first", "a"))
    await_phase(cluster, "first", "Running")
    assert label() == uids["a"]
    cluster.api.create(claiming("second", "b"))
    wait_for(lambda: "cannot allocate" in str(cluster.api.get("Pod", "second")), "a conflict")

    cluster.kubectl("delete", "pod", "first")
    cluster.kubectl("delete", "computedomain", "a")
    await_phase(cluster, "second", "Running")
    assert label() == uids["b"]
    assert cluster.compute_domains.deleted_under_pods == []

    cluster.kubectl("delete", "computedomain", "b")
    assert cluster.compute_domains.deleted_under_pods == ["b"]
    cluster.kubectl("delete", "pod", "second")
    assert label() is None
    assert cluster.api.list("ResourceClaimTemplate") == []


def test_the_proxy_refuses_and_records(cluster):
    cluster.proxy.before.append(lambda request: 429 if request.path == "/version" else None)
    cluster.api.create(pod("one", container("kubectl", "get", "--raw", "/version")))
    await_phase(cluster, "one", "Failed")
    assert b"TooManyRequests" in cluster.api.log("one")
    assert ("/version", 429) in [(r.path, status) for r, status in cluster.proxy.history]


def test_pods_outlast_a_restart_of_the_api_server(cluster):
    cluster.api.create(pod("one", container("sleep", "600")))
    await_phase(cluster, "one", "Running")

    cluster.plane.stop_api_server()
    cluster.kubelet.pod("one").finish(0, "ended meanwhile")
    cluster.plane.start_api_server()

    await_phase(cluster, "one", "Succeeded")
    assert cluster.api.log("one") == b"ended meanwhile"
    cluster.api.create(pod("two", container("sleep", "600")))
    wait_for(lambda: condition(cluster.api.get("Pod", "two"), "Ready"), "a new pod to run")
