"""Stands in for NVIDIA's ComputeDomain driver, over real Dynamic Resource Allocation.

Each node offers one channel, so the real scheduler admits one claim a node.
"""

import threading

from lab.api import Api, Object, owner_reference
from lab.standins.controller import Cache, Loop

DRIVER = "compute-domain.nvidia.com"
DEVICE_CLASS = "compute-domain-default-channel.nvidia.com"
DOMAIN_LABEL = FINALIZER = "resource.nvidia.com/computeDomain"
DRA = "resource.k8s.io/v1"


class ComputeDomainDriver:
    def __init__(self, api: Api, closed: threading.Event) -> None:
        self._api = api
        self._lock = threading.Lock()
        self._channels: dict[str, tuple[str, str]] = {}  # node -> its pod's and its domain's UID
        self.deleted_under_pods: list[str] = []
        """Domains deleted while a pod still used them, which on a rack kills IMEX under it."""
        api.apply(
            {
                "apiVersion": DRA,
                "kind": "DeviceClass",
                "metadata": {"name": DEVICE_CLASS},
                "spec": {"selectors": [{"cel": {"expression": f"device.driver == '{DRIVER}'"}}]},
            }
        )
        self._domains = Cache(api, "ComputeDomain", closed)
        self.controller = Loop(self._domains, self._reconcile, closed)
        self._domains.start()

    def offer_channel(self, node: Object) -> None:
        name = node["metadata"]["name"]
        self._api.apply(
            {
                "apiVersion": DRA,
                "kind": "ResourceSlice",
                "metadata": {
                    "name": node["metadata"]["uid"],
                    "ownerReferences": [owner_reference(node, "v1", "Node")],
                },
                "spec": {
                    "driver": DRIVER,
                    "nodeName": name,
                    "pool": {"name": name, "generation": 1, "resourceSliceCount": 1},
                    "devices": [{"name": "channel-0"}],
                },
            }
        )

    def prepare(self, pod: Object) -> str | None:
        """Joins the pod's node to the domain that the pod claims, or says why it cannot."""
        domain = self._claimed_domain(pod)
        if domain is None:
            return None
        if self._domains.get(domain) is None:
            return f"FailedPrepareDynamicResources: ComputeDomain {domain} not found"
        node, holder = pod["spec"]["nodeName"], (pod["metadata"]["uid"], domain)
        with self._lock:
            if self._channels.setdefault(node, holder) != holder:
                return "FailedPrepareDynamicResources: channel 0 is already allocated"
        self._label(node, domain)
        self.controller.wake(domain)
        return None

    def unprepare(self, pod: Object) -> None:
        node = pod["spec"]["nodeName"]
        holder, domain = self._channels.get(node, ("", ""))
        if holder == pod["metadata"]["uid"]:
            try:
                self._label(node, None)
            finally:
                del self._channels[node]
                self.controller.wake(domain)

    def _claimed_domain(self, pod: Object) -> str | None:
        for status in pod["status"].get("resourceClaimStatuses", []):
            name, namespace = status["resourceClaimName"], pod["metadata"]["namespace"]
            claim = self._api.get("ResourceClaim", name, namespace)
            for config in claim["spec"]["devices"].get("config", []):
                if config["opaque"]["driver"] == DRIVER:
                    return str(config["opaque"]["parameters"]["domainID"])
        return None

    def _label(self, node: str, domain: str | None) -> None:
        self._api.patch("Node", node, {"metadata": {"labels": {DOMAIN_LABEL: domain}}})

    def _reconcile(self, domain: Object) -> None:
        metadata = domain["metadata"]
        name, namespace = metadata["name"], metadata["namespace"]
        template = domain["spec"]["channel"]["resourceClaimTemplate"]["name"]
        finalizers = metadata.get("finalizers", [])
        with self._lock:
            held = dict(self._channels)
        nodes = sorted(node for node, (_, uid) in held.items() if uid == metadata["uid"])
        if "deletionTimestamp" in metadata:
            if FINALIZER in finalizers:
                if nodes and name not in self.deleted_under_pods:
                    self.deleted_under_pods.append(name)
                self._api.delete("ResourceClaimTemplate", template, namespace)
                self._set_finalizers(domain, [f for f in finalizers if f != FINALIZER])
        elif FINALIZER not in finalizers:
            self._set_finalizers(domain, [*finalizers, FINALIZER])
        else:
            if "status" not in domain:
                self._api.apply(_claim_template(template, domain))
            status = {
                "status": "Ready" if len(nodes) >= domain["spec"]["numNodes"] else "NotReady",
                "nodes": [
                    {"name": node, "index": i, "cliqueID": "", "ipAddress": "", "status": "Ready"}
                    for i, node in enumerate(nodes)
                ],
            }
            if status != domain.get("status"):
                patch = {"status": status}
                self._api.patch("ComputeDomain", name, patch, namespace, subresource="status")

    def _set_finalizers(self, domain: Object, finalizers: list[str]) -> None:
        metadata = domain["metadata"]
        patch = {"finalizers": finalizers, "resourceVersion": metadata["resourceVersion"]}
        self._api.patch(
            "ComputeDomain", metadata["name"], {"metadata": patch}, metadata["namespace"]
        )


def _claim_template(name: str, domain: Object) -> Object:
    metadata = domain["metadata"]
    parameters = {"kind": "ComputeDomainChannelConfig", "domainID": metadata["uid"]}
    devices = {
        "requests": [{"name": "channel", "exactly": {"deviceClassName": DEVICE_CLASS}}],
        "config": [
            {"requests": ["channel"], "opaque": {"driver": DRIVER, "parameters": parameters}}
        ],
    }
    return {
        "apiVersion": DRA,
        "kind": "ResourceClaimTemplate",
        "metadata": {
            "name": name,
            "namespace": metadata["namespace"],
            "labels": {DOMAIN_LABEL: metadata["uid"]},
        },
        "spec": {"spec": {"devices": devices}},
    }
