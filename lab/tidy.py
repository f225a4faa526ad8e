"""Puts a shared lab back in order between tests, and describes it when one has failed."""

from http import HTTPStatus

import yaml

from lab import crds
from lab.api import Api, ApiError, Object, Objects
from lab.cluster import SYSTEM_NODE, Lab
from lab.standins.behaviours import role
from lab.waiting import wait_for

_CUSTOM_KINDS = (
    "CommValidationGate",
    "CommValidationSchedule",
    "CommValidation",
    "MPIJob",
    "ComputeDomain",
)
_BUILT_IN_KINDS = (
    "Job",
    "Pod",
    "ConfigMap",
    "Secret",
    "Service",
    "ResourceClaim",
    "ResourceClaimTemplate",
    "ResourceQuota",
    "LimitRange",
)


def tidy(lab: Lab) -> None:
    """Removes all that a test made, by force, but for the Helm release."""
    lab.proxy.reset()
    lab.prometheus.stop()
    lab.serve_mpijobs_with("stand-in")
    lab.compute_domains.controller.resume()
    if not all(_served(lab.api, kind) for kind in _CUSTOM_KINDS):
        crds.install(lab.api)
    wait_for(lambda: not _sweep(lab.api), "the test's objects to go", interval=0.05)
    for node in lab.api.list("Node"):
        if node["metadata"]["name"] != SYSTEM_NODE:
            lab.nodes.remove(node["metadata"]["name"])
    lab.api.request("DELETE", f"/api/v1/namespaces/{lab.namespace}/events")
    lab.api.request("DELETE", "/apis/node.k8s.io/v1/runtimeclasses")
    lab.add_namespace(lab.namespace)
    lab.kubelet.rules.clear()
    lab.compute_domains.deleted_under_pods.clear()


def describe(lab: Lab) -> str:
    """The validations' status, the pods, the events and the ends of the logs."""
    lines = []
    for validation in _list(lab.api, "CommValidation"):
        lines.append(yaml.safe_dump({validation["metadata"]["name"]: validation.get("status")}))
    for event in lab.api.list("Event")[-40:]:
        lines.append(f"{event['involvedObject']['name']}: {event['reason']}: {event['message']}")
    for pod in lab.api.list("Pod"):
        name, status = pod["metadata"]["name"], pod["status"]
        states = [container["state"] for container in status.get("containerStatuses", [])]
        lines.append(f"--- pod {name} on {pod['spec'].get('nodeName')}: {status['phase']} {states}")
        try:
            tail = lab.api.log(name).decode(errors="replace").splitlines()[-40:]
        except ApiError:
            continue
        lines.extend(line[: 300 if role(pod) else 3000] for line in tail)
    return "\n".join(lines)


def _sweep(api: Api) -> bool:
    """Deletes what is left, owners first, and says whether there was anything."""
    found = False
    for kind in (*_CUSTOM_KINDS, *_BUILT_IN_KINDS):
        for item in _list(api, kind):
            metadata = item["metadata"]
            if _is_furniture(kind, metadata):
                continue
            found = True
            name, namespace = metadata["name"], metadata["namespace"]
            api.delete(kind, name, namespace, gracePeriodSeconds=0, propagationPolicy="Background")
            if metadata.get("finalizers"):
                try:
                    api.patch(kind, name, {"metadata": {"finalizers": None}}, namespace)
                except ApiError as error:
                    if error.status != HTTPStatus.NOT_FOUND:
                        raise
    return found


def _is_furniture(kind: str, metadata: Object) -> bool:
    labels = metadata.get("labels", {})
    return (
        metadata["namespace"].startswith("kube-")
        or (kind, metadata["name"])
        in {("ConfigMap", "kube-root-ca.crt"), ("Service", "kubernetes")}
        or labels.get("app.kubernetes.io/managed-by") == "Helm"
        or labels.get("owner") == "helm"
        or "pod-template-hash" in labels
    )


def _served(api: Api, kind: str) -> bool:
    try:
        api.list(kind)
    except ApiError:
        return False
    return True


def _list(api: Api, kind: str) -> Objects:
    return api.list(kind, "") if _served(api, kind) else []
