"""Makes a validation from a few flags, so that daily work needs no YAML."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from commval.api.spec import GroupBy, ValidationSpec
from commval.errors import InputError
from commval.loading.loader import parse_spec
from commval.loading.problems import did_you_mean
from commval_operator.commands.installation import Operator
from commval_operator.commands.nodes import nodes_of_pods, require_known
from commval_operator.kube.client import Client, Json
from commval_operator.kube.fleet import read_all_nodes
from commval_operator.kube.kinds import SCHEDULES, VALIDATIONS
from commval_operator.kube.manifests import scheduled_spec
from commval_operator.kube.parsing import parse_schedule, parse_validation
from commval_operator.model.snapshot import Node, Validation
from commval_operator.policy.placement.racks import Racks, is_tray

PEERS = 3
"""For a tray that would otherwise run alone, and so prove nothing about the fabric."""
_CHOICE = ("nodeSelector", "nodeNames", "groups", "withPeers")
_PREFIX_CHARACTERS = 40


@dataclass(frozen=True)
class Request:
    everything: bool = False
    racks: list[str] = field(default_factory=list)
    nodes: list[str] = field(default_factory=list)
    pods: str | None = None
    pods_namespace: str | None = None
    schedule: str | None = None
    peers: int | None = None
    spec: Json = field(default_factory=dict)
    target: Json = field(default_factory=dict)
    """These two replace fields of the schedule's template."""


@dataclass(frozen=True)
class Draft:
    """A validation with no owner. One that a schedule or gate owns counts as unattended."""

    prefix: str
    spec: Json
    metadata: Json = field(default_factory=dict)

    def manifest(self, namespace: str, name: str | None = None) -> Json:
        generated = f"{self.prefix[:_PREFIX_CHARACTERS].rstrip('.-')}-"
        identity = {"name": name} if name else {"generateName": generated}
        return {
            "apiVersion": VALIDATIONS.api_version,
            "kind": VALIDATIONS.name,
            "metadata": identity | {"namespace": namespace} | self.metadata,
            "spec": self.spec,
        }


def given(spec: ValidationSpec) -> Json:
    return spec.model_dump(mode="json", exclude_none=True, exclude_defaults=True)


def create(client: Client, manifest: Json) -> Validation:
    if not client.serves(VALIDATIONS, manifest["metadata"]["namespace"]):
        raise InputError("the cluster has no CommValidation CRD; install commval's chart")
    return parse_validation(client.create(VALIDATIONS, manifest))


def draft(client: Client, operator: Operator, request: Request) -> Draft:
    base = Draft("manual", {})
    if request.schedule is not None:
        base = _from_schedule(client, operator.namespace, request.schedule)
    spec = base.spec | request.spec
    spec.pop("suspend", None)
    if request.spec.keys() & {"profile", "duration"} == {"profile"}:
        spec.pop("duration", None)
    if "onFailure" in request.spec:
        spec["onFailure"] = base.spec.get("onFailure", {}) | request.spec["onFailure"]
    target = spec.get("target", {}) | request.target
    if request.everything or request.racks or request.nodes or request.pods is not None:
        target = {key: value for key, value in target.items() if key not in _CHOICE}
    if request.racks or request.nodes or request.pods is not None:
        nodes = read_all_nodes(client)
        if request.racks:
            target |= _racks(request.racks, parse_spec({"target": target}), nodes, operator)
        else:
            target = _nodes(_named(client, request, nodes), target, nodes, request.peers)
    return Draft(base.prefix, given(parse_spec(spec | {"target": target})), base.metadata)


def _from_schedule(client: Client, namespace: str, name: str) -> Draft:
    item = client.get(SCHEDULES, namespace, name) if name else None
    if item is None:
        others = [each["metadata"]["name"] for each in client.items(SCHEDULES, namespace)]
        raise InputError(f"no schedule named {name} in {namespace}{did_you_mean(name, others)}")
    schedule = parse_schedule(item)
    if schedule.spec is None:
        raise InputError(f"schedule {name} is invalid: {schedule.problem}")
    metadata = schedule.spec.template.metadata
    copied = metadata.model_dump(exclude_defaults=True) if metadata else {}
    return Draft(f"{name}-manual", given(scheduled_spec(schedule.spec)), copied)


def _racks(
    wanted: list[str], spec: ValidationSpec, nodes: Mapping[str, Node], operator: Operator
) -> Json:
    spec = operator.with_defaults(spec)
    racks = Racks(spec.target, nodes)
    # An operator that the user may not see could have a rackLabel of its own.
    if operator.settings or spec.target.rack_label:
        try:
            require_known("rack", wanted, [*filter(None, [*racks.by_name, *racks.by_clique])])
        except InputError as error:
            if spec.target.rack_label:
                raise
            raise InputError(
                f"{error}\na rack's name needs --rack-label, or the chart's defaults.rackLabel"
            ) from None
    return {"groups": [{"name": name} for name in dict.fromkeys(wanted)]}


def _named(client: Client, request: Request, nodes: Mapping[str, Node]) -> list[Node]:
    names = request.nodes
    if request.pods is not None:
        gpu_nodes = {name for name, node in nodes.items() if node.has_gpus}
        names = nodes_of_pods(client, request.pods, request.pods_namespace, gpu_nodes)
    require_known("node", names, nodes)
    return [nodes[name] for name in dict.fromkeys(names)]


def _nodes(named: list[Node], target: Json, nodes: Mapping[str, Node], peers: int | None) -> Json:
    """A template's expectedNodes is a whole group's size, which these fall short of on purpose."""
    target = {key: value for key, value in target.items() if key != "expectedNodes"}
    target["nodeNames"] = [node.name for node in named]
    if not any(node.clique or is_tray(node) for node in named):
        target.setdefault("groupBy", GroupBy.NODE)
    if peers is None and target.get("groupBy", GroupBy.CLIQUE) == GroupBy.CLIQUE:
        sizes = Counter(node.clique for node in nodes.values())
        chosen = Counter(node.clique for node in named if node.clique)
        mates = [sizes[clique] - count for clique, count in chosen.items()]
        peers = min(PEERS, *mates) if 1 in chosen.values() else 0
    return target | ({"withPeers": peers} if peers else {})
