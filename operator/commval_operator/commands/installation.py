"""Finds the installed operator and its settings, for commands that run with a user's rights."""

from dataclasses import dataclass

from commval.api.spec import ValidationSpec
from commval.errors import InputError
from commval_operator.arguments import parser, settings_from
from commval_operator.kube.client import ApiError, Client, Json
from commval_operator.kube.kinds import CONFIG_MAPS, DEPLOYMENTS
from commval_operator.kube.storage import parse_config_map
from commval_operator.model import names
from commval_operator.model.snapshot import Record
from commval_operator.model.stored import Stores
from commval_operator.model.wording import some
from commval_operator.policy.results.records import NodeHealthIndex
from commval_operator.settings import Settings

_LABELS = "app.kubernetes.io/name=commval,app.kubernetes.io/component=operator"


@dataclass(frozen=True)
class Installation:
    namespace: str
    name: str
    service_account: str
    available: bool
    settings: Settings


@dataclass(frozen=True)
class Operator:
    """The namespace that a command works in, and who serves it."""

    namespace: str
    settings: Settings | None
    """None if no operator serves it, or the user may not see the one that does."""
    others: list[str]
    """The namespaces that other operators serve."""

    @property
    def namespaces(self) -> tuple[str, ...]:
        """A node's record can be in any of them."""
        return self.settings.namespaces if self.settings else (self.namespace,)

    def with_defaults(self, spec: ValidationSpec) -> ValidationSpec:
        return self.settings.with_defaults(spec) if self.settings else spec

    def require(self) -> None:
        """For a command that would otherwise wait for ever, or find no records."""
        if self.settings is None and self.others:
            raise InputError(
                f"no operator serves namespace {self.namespace}; pass -n with one of "
                f"{some(self.others)}"
            )

    def require_node_actions(self, what: str) -> None:
        if self.settings and not self.settings.node_actions:
            raise InputError(
                f"{what} needs an operator that may change nodes: upgrade the chart with "
                "--set nodeActions.enabled=true"
            )


def find_operator(client: Client, namespace: str | None) -> Operator:
    """Without a namespace: the context's if that is served, or else the only operator's."""
    wanted = namespace or client.default_namespace
    try:
        found = [each.settings for each in find_installations(client, wanted)]
    except ApiError as error:
        if error.code != 403:
            raise
        found = []
    serving = next((each for each in found if wanted in each.namespaces), None)
    if serving is None and namespace is None and len(found) == 1:
        return Operator(found[0].namespaces[0], found[0], [])
    return Operator(
        wanted, serving, [n for each in found if each != serving for n in each.namespaces]
    )


def find_installations(client: Client, namespace: str) -> list[Installation]:
    """Those in any namespace or, for a user who may not look so far, in this one."""
    try:
        deployments = list(client.items(DEPLOYMENTS, labels=_LABELS))
    except ApiError as error:
        if error.code != 403:
            raise
        deployments = list(client.items(DEPLOYMENTS, namespace, labels=_LABELS))
    return [found for found in map(_installation, deployments) if found]


def read_records(client: Client, operator: Operator) -> list[Record]:
    selector = f"{names.STORES_LABEL}={Stores.RECORD}"
    listings = (client.items(CONFIG_MAPS, each, labels=selector) for each in operator.namespaces)
    stored = (parse_config_map(item) for listing in listings for item in listing)
    return [each for each in stored if isinstance(each, Record)]


def read_health(client: Client, operator: Operator) -> NodeHealthIndex:
    """For a command that must work with rights in one namespace only."""
    try:
        return NodeHealthIndex(read_records(client, operator))
    except ApiError as error:
        if error.code != 403:
            raise
        return NodeHealthIndex(read_records(client, Operator(operator.namespace, None, [])))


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
