"""Finds the installed operator and its settings, for commands that run with a user's rights."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from commval.api.spec import ValidationSpec
from commval.errors import InputError
from commval.words import some
from commval_operator.arguments import parser, settings_from
from commval_operator.kube.client import ApiError, Client, Json, tolerating
from commval_operator.kube.fleet import read_all_nodes
from commval_operator.kube.kinds import CONFIG_MAPS, DEPLOYMENTS, GATES
from commval_operator.kube.parsing import parse_gate
from commval_operator.kube.storage import parse_config_map, with_ledger
from commval_operator.model import names
from commval_operator.model.snapshot import Gate, Record
from commval_operator.model.stored import Stores
from commval_operator.policy.health.fleet import FleetHealth
from commval_operator.settings import Defaults, Settings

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
    others: Sequence[str] = ()
    """The namespaces that other operators serve."""

    @property
    def namespaces(self) -> tuple[str, ...]:
        """Its own first. A node's record can be in any of them."""
        served = self.settings.namespaces if self.settings else ()
        return tuple(dict.fromkeys([self.namespace, *served]))

    @property
    def is_absent(self) -> bool:
        """Whether the operators are known to serve only other namespaces."""
        return self.settings is None and bool(self.others)

    @property
    def defaults(self) -> Defaults | None:
        return self.settings.defaults if self.settings else None

    def with_defaults(self, spec: ValidationSpec) -> ValidationSpec:
        return self.settings.with_defaults(spec) if self.settings else spec

    def require_node_actions(self, what: str) -> None:
        if self.settings and not self.settings.node_actions:
            raise InputError(
                f"{what} needs an operator that may change nodes: upgrade the chart with "
                "--set nodeActions.enabled=true"
            )


@contextmanager
def connection(kubeconfig: str | None, context: str | None) -> Iterator[Client]:
    """A bad kubeconfig and a refused request both become an InputError."""
    try:
        yield Client.from_kubeconfig(kubeconfig, context)
    except ApiError as error:
        hint = "\ndocs/reference/cli.md#rights lists what each command needs"
        raise InputError(f"{error}{hint if error.code == 403 else ''}") from None


def serving_operator(client: Client, namespace: str | None) -> Operator:
    """For a command that would wait for ever, or find no records, in another's namespace."""
    operator = find_operator(client, namespace)
    if operator.is_absent:
        raise InputError(
            f"no operator serves namespace {operator.namespace}; pass -n with one of "
            f"{some(operator.others)}"
        )
    return operator


def find_operator(client: Client, namespace: str | None) -> Operator:
    """Without a namespace: the context's if that is served, or else the only operator's."""
    wanted, found = namespace or client.default_namespace, []
    with tolerating(403):
        found = [each.settings for each in find_installations(client, wanted)]
    serving = next((each for each in found if wanted in each.namespaces), None)
    if serving is None and namespace is None and len(found) == 1:
        return Operator(found[0].namespaces[0], found[0])
    return Operator(
        wanted, serving, [n for each in found if each != serving for n in each.namespaces]
    )


def find_installations(client: Client, namespace: str) -> list[Installation]:
    """Those in any namespace or, for a user who may not look so far, in this one."""
    with tolerating(403):
        return list(filter(None, map(_installation, client.items(DEPLOYMENTS, labels=_LABELS))))
    own = client.items(DEPLOYMENTS, namespace, labels=_LABELS)
    return list(filter(None, map(_installation, own)))


def read_health(client: Client, operator: Operator) -> FleetHealth:
    """From the live nodes, their records and the gates."""
    gates = [gate for namespace in operator.namespaces for gate in _gates(client, namespace)]
    nodes, records = read_all_nodes(client), read_records(client, operator)
    return FleetHealth(records, nodes, operator.namespaces, gates, operator.defaults)


def read_records(client: Client, operator: Operator) -> list[Record]:
    stored = (e for name in operator.namespaces for e in _stored(client, name, Stores.RECORD))
    return [each for each in stored if isinstance(each, Record)]


def readable_records(client: Client, operator: Operator) -> list[Record]:
    """For a command that must work with rights in one namespace only."""
    with tolerating(403):
        return read_records(client, operator)
    return read_records(client, Operator(operator.namespace, None))


def _stored(client: Client, namespace: str, stores: Stores) -> list[object]:
    items = client.items(CONFIG_MAPS, namespace, labels=f"{names.STORES_LABEL}={stores}")
    return list(map(parse_config_map, items))


def _gates(client: Client, namespace: str) -> list[Gate]:
    gates = list(client.items(GATES, namespace)) if client.serves(GATES, namespace) else []
    ledgers = _stored(client, namespace, Stores.GATE) if gates else []
    return [with_ledger(parse_gate(item), ledgers) for item in gates]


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
