"""What a cluster has, beyond its nodes, for giving pods NICs."""

from dataclasses import replace

from commval_operator.kube.client import Client
from commval_operator.kube.kinds import ATTACHMENTS, DEVICE_CLASSES
from commval_operator.kube.versions import of_any_version
from commval_operator.model.snapshot import ClusterCapabilities

_RESOURCE = "k8s.v1.cni.cncf.io/resourceName"


def with_networks(
    client: Client, namespace: str, known: ClusterCapabilities
) -> ClusterCapabilities:
    classes, attachments = _device_classes(client), _attachments(client, namespace)
    return replace(known, device_classes=classes, attachments=attachments)


def _device_classes(client: Client) -> frozenset[str]:
    return frozenset(each["metadata"]["name"] for each in of_any_version(client, [DEVICE_CLASSES]))


def _attachments(client: Client, namespace: str) -> tuple[tuple[str, str], ...]:
    """Each Multus network's NAMESPACE/NAME and resource, with the namespace's own first.

    Another namespace's may be a tenant's, so its resource is not told and it is never guessed at.
    """
    found = []
    for metadata in (each["metadata"] for each in of_any_version(client, [ATTACHMENTS])):
        home = metadata["namespace"]
        resource = metadata.get("annotations", {}).get(_RESOURCE, "")
        shown = resource if home in (namespace, "default") else ""
        found.append((home != namespace, f"{home}/{metadata['name']}", shown))
    return tuple((name, resource) for _, name, resource in sorted(found))
