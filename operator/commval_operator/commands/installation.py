"""Finds the installed operator and its settings, for commands that run with a user's rights."""

from dataclasses import dataclass

from commval_operator.arguments import parser, settings_from
from commval_operator.kube.client import ApiError, Client, Json
from commval_operator.kube.kinds import DEPLOYMENTS
from commval_operator.settings import Settings

_LABELS = "app.kubernetes.io/name=commval,app.kubernetes.io/component=operator"


@dataclass(frozen=True)
class Installation:
    namespace: str
    name: str
    service_account: str
    available: bool
    settings: Settings


def find_installations(client: Client, namespace: str) -> list[Installation]:
    """Those in any namespace or, for a user who may not look so far, in this one."""
    try:
        deployments = list(client.items(DEPLOYMENTS, labels=_LABELS))
    except ApiError as error:
        if error.code != 403:
            raise
        deployments = list(client.items(DEPLOYMENTS, namespace, labels=_LABELS))
    return [found for found in map(_installation, deployments) if found]


def _installation(deployment: Json) -> Installation | None:
    metadata, pod = deployment["metadata"], deployment["spec"]["template"]["spec"]
    try:
        # Another version may have flags that this one does not know.
        arguments, _ = parser().parse_known_args(pod["containers"][0].get("args", []))
    except SystemExit:
        return None
    return Installation(
        namespace=metadata["namespace"],
        name=metadata["name"],
        service_account=pod.get("serviceAccountName", "default"),
        available=bool(deployment.get("status", {}).get("availableReplicas")),
        settings=settings_from(arguments, metadata["namespace"]),
    )
