"""The kinds of object that commval reads or writes, and where the API serves them."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from commval.api.spec import API_VERSION
from commval.loading.loader import GATE_KIND, SCHEDULE_KIND, VALIDATION_KIND
from commval_operator.model.names import RUN_LABEL, STORES_LABEL


@dataclass(frozen=True)
class Kind:
    api_version: str
    name: str
    plural: str

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def body(self, **fields: object) -> dict[str, Any]:
        """An object of this kind, or a reference to one."""
        return {"apiVersion": self.api_version, "kind": self.name, **fields}

    def path(self, namespace: str | None, name: str | None = None) -> str:
        root = "apis" if self.group else "api"
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
        item = f"/{quote(name, safe='')}" if name else ""
        return f"/{root}/{self.api_version}{scope}/{self.plural}{item}"


def _kueue(name: str, plural: str) -> tuple[Kind, ...]:
    return tuple(Kind(f"kueue.x-k8s.io/{each}", name, plural) for each in ("v1beta2", "v1beta1"))


VALIDATIONS = Kind(API_VERSION, VALIDATION_KIND, "commvalidations")
SCHEDULES = Kind(API_VERSION, SCHEDULE_KIND, "commvalidationschedules")
GATES = Kind(API_VERSION, GATE_KIND, "commvalidationgates")
MPI_JOBS = Kind("kubeflow.org/v2beta1", "MPIJob", "mpijobs")
DOMAINS = Kind("resource.nvidia.com/v1beta1", "ComputeDomain", "computedomains")
QUEUE_VERSIONS = _kueue("LocalQueue", "localqueues")
FLAVOR_VERSIONS = _kueue("ResourceFlavor", "resourceflavors")
WORKLOAD_VERSIONS = _kueue("Workload", "workloads")
CLAIM_VERSIONS = tuple(
    Kind(f"resource.k8s.io/{version}", "ResourceClaim", "resourceclaims")
    for version in ("v1", "v1beta2", "v1beta1")
)
"""From Kubernetes 1.34, 1.33 and 1.32. The status fields that we read are the same in all."""
SLICES = Kind("resource.k8s.io/v1", "ResourceSlice", "resourceslices")
CLAIM_TEMPLATES = Kind(SLICES.api_version, "ResourceClaimTemplate", "resourceclaimtemplates")
DEVICE_CLASSES = Kind(SLICES.api_version, "DeviceClass", "deviceclasses")
ATTACHMENTS = Kind(
    "k8s.cni.cncf.io/v1", "NetworkAttachmentDefinition", "network-attachment-definitions"
)
CONFIG_MAPS = Kind("v1", "ConfigMap", "configmaps")
EVENTS = Kind("v1", "Event", "events")
NODES = Kind("v1", "Node", "nodes")
PODS = Kind("v1", "Pod", "pods")
PRIORITY_CLASSES = Kind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses")
DEPLOYMENTS = Kind("apps/v1", "Deployment", "deployments")
DAEMON_SETS = Kind("apps/v1", "DaemonSet", "daemonsets")
ACCESS_REVIEWS = Kind("authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews")

WATCHED: dict[Kind, dict[str, str]] = {
    VALIDATIONS: {},
    SCHEDULES: {},
    GATES: {},
    CONFIG_MAPS: {"labels": STORES_LABEL},
    PODS: {"labels": RUN_LABEL},
    MPI_JOBS: {"labels": RUN_LABEL},
    DOMAINS: {"labels": RUN_LABEL},
    EVENTS: {"fields": "type=Warning"},
}
"""What the operator keeps a cache of in each namespace, with the selectors that pick it."""
