"""`commval start`."""

from collections.abc import Mapping
from typing import Annotated, Any

import typer

from commval.api.spec import ValidationSpec
from commval.errors import InputError
from commval.hosts import expand_all
from commval.loading.loader import parse_spec
from commval.loading.problems import did_you_mean
from commval_cli import options
from commval_cli.cluster.drafts import for_nodes, given, manifest_of, submit
from commval_cli.cluster.installation import (
    Operator,
    connection,
    readable_records,
    serving_operator,
)
from commval_cli.cluster.nodes import nodes_of_pods, require_known
from commval_cli.cluster.reports import load_report
from commval_cli.live import watch
from commval_cli.options import OutputFormat, seconds
from commval_cli.output import finish
from commval_operator.kube.client import Client, Json, tolerating
from commval_operator.kube.fleet import read_all_nodes
from commval_operator.kube.kinds import SCHEDULES
from commval_operator.kube.manifests import scheduled_spec
from commval_operator.kube.parsing import parse_schedule
from commval_operator.model.names import CLIQUE_LABEL
from commval_operator.model.snapshot import Node
from commval_operator.policy.health.fleet import NO_RACK, FleetHealth
from commval_operator.policy.racks import Racks

_CHOICE = ("nodeSelector", "nodeNames", "groups", "withPeers")


def start(
    rack: Annotated[
        list[str] | None,
        typer.Option("--rack", metavar="RACK", help="Test this rack or clique. May be repeated."),
    ] = None,
    node: Annotated[
        list[str] | None,
        typer.Option("--node", metavar="NODE", help="Test this node. May be repeated."),
    ] = None,
    pods: options.Pods = None,
    pods_namespace: options.PodsNamespace = None,
    everything: Annotated[bool, typer.Option("--all", help="Test every rack.")] = False,
    schedule: Annotated[
        str | None,
        typer.Option("--from", metavar="SCHEDULE", help="Start from this schedule's template."),
    ] = None,
    profile: Annotated[
        str | None,
        typer.Option(metavar="quick|standard|burn-in|passive", help="How much to run."),
    ] = None,
    duration: Annotated[
        str | None, typer.Option("--duration", metavar="DURATION", help="Run a burn-in this long.")
    ] = None,
    backend: Annotated[
        str | None, typer.Option(metavar="cuda|cpu", help="cpu is a rehearsal.")
    ] = None,
    on_failure: Annotated[
        str | None,
        typer.Option(metavar="None|Label|Taint|Cordon", help="What to do to suspect nodes."),
    ] = None,
    only_idle: Annotated[
        bool | None,
        typer.Option("--only-idle/--wait-for-busy", help="Leave busy nodes out, or wait for them."),
    ] = None,
    peers: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, help="Idle clique-mates to add; 3 for a tray alone."),
    ] = None,
    rack_label: Annotated[
        str | None, typer.Option(metavar="KEY", help="The node label that names racks.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="Its name; one is made up if left out.")] = None,
    detach: Annotated[bool, typer.Option("--detach", help="Print its name, and exit.")] = False,
    dry_run: options.DryRun = False,
    timeout: options.Timeout = None,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
    output: options.Output = OutputFormat.TEXT,
) -> None:
    """Validate racks, nodes or a job's nodes now, and show the result."""
    choices = sum(map(bool, (rack, node, pods is not None, everything)))
    if choices > 1 or not (choices or schedule is not None):
        raise InputError("give one of --rack, --node, --pods and --all, or --from a schedule")
    if peers is not None and not (node or pods):
        raise InputError("--peers goes with --node or --pods")
    if pods_namespace and pods is None:
        raise InputError("--pods-namespace goes with --pods")
    if detach and timeout:
        raise InputError("--detach does not wait, so it takes no --timeout")
    patience = seconds("--timeout", timeout)
    flags = _set(
        profile=profile or (duration and "burn-in"),
        duration=seconds("--duration", duration),
        backend=backend,
        onFailure=on_failure and {"action": on_failure.capitalize()},
    )
    with connection(kubeconfig, context) as client:
        operator = serving_operator(client, namespace)
        if on_failure and on_failure.lower() != "none":
            operator.require_node_actions("--on-failure")
        base, metadata = _template(client, operator.namespace, schedule)
        spec = _with_flags(
            base, flags, _set(onlyIdle=only_idle, rackLabel=rack_label), bool(choices)
        )
        if rack or node or pods is not None:
            nodes, records = read_all_nodes(client), []
            with tolerating(403):  # Only they know a rack whose clique has a new ID.
                records = readable_records(client, operator) if rack else []
            health = FleetHealth(records, nodes, operator.namespaces, (), operator.defaults)
            if rack:
                wanted = [each for shown in rack for each in _names_in_spec(shown, health)]
                spec = _for_racks(spec, wanted, health.nodes, operator)
            else:
                gpu_nodes = {each.name for each in health.nodes.values() if each.has_gpus}
                named = expand_all(node) or nodes_of_pods(
                    client, pods or "", pods_namespace, gpu_nodes
                )
                require_known("node", named, health.nodes)
                spec = for_nodes(spec, [health.nodes[each] for each in named], health, peers)
        prefix = f"{schedule}-manual" if schedule else "manual"
        manifest = manifest_of(spec, operator.namespace, prefix, metadata | _set(name=name))
        validation = submit(client, manifest, dry_run=dry_run)
        if detach:
            typer.echo(validation.meta.name)
            return
        report = load_report(client, operator, watch(client, validation, patience))
    finish(report, output)


def _set(**fields: Any) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}


def _template(client: Client, namespace: str, name: str | None) -> tuple[Json, Json]:
    """The spec and the metadata that a schedule gives its runs."""
    if name is None:
        return {}, {}
    item = client.get(SCHEDULES, namespace, name) if name else None
    if item is None:
        others = [each["metadata"]["name"] for each in client.items(SCHEDULES, namespace)]
        raise InputError(f"no schedule named {name} in {namespace}{did_you_mean(name, others)}")
    schedule = parse_schedule(item)
    if schedule.spec is None:
        raise InputError(f"schedule {name} is invalid: {schedule.problem}")
    metadata = schedule.spec.template.metadata
    copied = metadata.model_dump(exclude_defaults=True) if metadata else {}
    return given(scheduled_spec(schedule.spec)), copied


def _with_flags(base: Json, flags: Json, target: Json, chooses_nodes: bool) -> ValidationSpec:
    spec = base | flags | {"suspend": False}
    if flags.keys() & {"profile", "duration"} == {"profile"}:
        spec.pop("duration", None)
    if "onFailure" in flags:
        spec["onFailure"] = base.get("onFailure", {}) | flags["onFailure"]
    kept = {k: v for k, v in base.get("target", {}).items() if not (chooses_nodes and k in _CHOICE)}
    return parse_spec(spec | {"target": kept | target})


def _names_in_spec(rack: str, health: FleetHealth) -> list[str]:
    """A rack as `status` names it, by what its nodes' labels say now."""
    members = [node for name, node in health.nodes.items() if health.rack_of(name) == rack]
    labels = (value for n in members for key, value in n.labels.items() if key != CLIQUE_LABEL)
    if rack == NO_RACK or not members or rack in labels:
        return [rack]
    if cliques := sorted({node.clique for node in members if node.clique}):
        return cliques
    raise InputError(f"no node of rack {rack} has the label {CLIQUE_LABEL}; run `commval doctor`")


def _for_racks(
    spec: ValidationSpec, wanted: list[str], nodes: Mapping[str, Node], operator: Operator
) -> ValidationSpec:
    target = operator.with_defaults(spec).target
    racks = Racks(target, nodes)
    # An operator that the user may not see could have a rackLabel of its own.
    if operator.settings or target.rack_label:
        hint = "\na rack's name needs --rack-label, or the chart's defaults.rackLabel"
        known = [*filter(None, [*racks.by_name, *racks.by_clique])]
        require_known("rack", wanted, known, "" if target.rack_label else hint)
    own, groups = given(spec), [{"name": name} for name in dict.fromkeys(wanted)]
    return parse_spec(own | {"target": own.get("target", {}) | {"groups": groups}})
