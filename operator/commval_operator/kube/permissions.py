"""What the operator's service account needs. The chart grants exactly this."""

from collections.abc import Iterator
from typing import NamedTuple

from commval.api.spec import API_GROUP
from commval_operator.settings import Settings


class Permission(NamedTuple):
    namespace: str
    """Empty for the whole cluster."""
    group: str
    resource: str
    verb: str

    def __str__(self) -> str:
        return f"{self.verb} {self.resource}" + (f" in {self.namespace}" if self.namespace else "")


_IN_EACH_NAMESPACE = {
    (API_GROUP, "commvalidations"): "list watch create patch delete",
    (API_GROUP, "commvalidations/status"): "patch",
    (API_GROUP, "commvalidations/finalizers"): "update",
    (API_GROUP, "commvalidationschedules"): "list watch",
    (API_GROUP, "commvalidationschedules/status"): "patch",
    (API_GROUP, "commvalidationschedules/finalizers"): "update",
    (API_GROUP, "commvalidationgates"): "list watch",
    (API_GROUP, "commvalidationgates/status"): "patch",
    (API_GROUP, "commvalidationgates/finalizers"): "update",
    ("kubeflow.org", "mpijobs"): "list watch create delete",
    ("resource.nvidia.com", "computedomains"): "list watch create delete",
    ("resource.k8s.io", "resourceclaimtemplates"): "create delete",
    ("kueue.x-k8s.io", "localqueues"): "list",
    ("kueue.x-k8s.io", "workloads"): "list",
    ("", "configmaps"): "get list watch create patch delete",
    ("", "pods"): "list watch",
    ("", "pods/log"): "get",
    ("", "events"): "list watch create",
}
_IN_THE_CLUSTER = {
    ("", "nodes"): "get list watch",
    ("", "pods"): "list watch",
    ("scheduling.k8s.io", "priorityclasses"): "list",
    ("resource.k8s.io", "resourceclaims"): "list",
    ("resource.k8s.io", "resourceslices"): "list watch",
    ("resource.k8s.io", "deviceclasses"): "list",
    ("k8s.cni.cncf.io", "network-attachment-definitions"): "list",
    ("kueue.x-k8s.io", "resourceflavors"): "list",
}


def needed_permissions(settings: Settings) -> Iterator[Permission]:
    scopes = {"": _IN_THE_CLUSTER} | dict.fromkeys(settings.namespaces, _IN_EACH_NAMESPACE)
    for namespace, rules in scopes.items():
        for (group, resource), verbs in rules.items():
            yield from (Permission(namespace, group, resource, verb) for verb in verbs.split())
    for namespace in settings.namespaces if settings.passive else ():
        yield from (Permission(namespace, "", "pods", verb) for verb in ("create", "delete"))
    if settings.node_actions:
        yield Permission("", "", "nodes", "patch")
        yield Permission("", "", "nodes/status", "patch")
