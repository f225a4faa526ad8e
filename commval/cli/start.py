"""`commval start`."""

from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from commval.cli.cluster import (
    ContextOption,
    KubeconfigOption,
    NamespaceOption,
    PodsNamespaceOption,
    PodsOption,
    TimeoutOption,
    connection,
    seconds,
)
from commval.cli.output import OutputFormat, OutputOption, finish
from commval.errors import InputError

if TYPE_CHECKING:
    from commval_operator.kube.client import Client, Json
    from commval_operator.model.snapshot import Validation

PeersOption = Annotated[
    int | None,
    typer.Option(metavar="N", min=0, help="Idle clique-mates to add; 3 for a tray alone."),
]
DryRunOption = Annotated[
    bool, typer.Option("--dry-run", help="Print the validation as YAML, and start nothing.")
]


def start(
    rack: Annotated[
        list[str] | None,
        typer.Option("--rack", metavar="RACK", help="Test this rack or clique. May be repeated."),
    ] = None,
    node: Annotated[
        list[str] | None,
        typer.Option("--node", metavar="NODE", help="Test this node. May be repeated."),
    ] = None,
    pods: PodsOption = None,
    pods_namespace: PodsNamespaceOption = None,
    everything: Annotated[bool, typer.Option("--all", help="Test every rack.")] = False,
    schedule: Annotated[
        str | None,
        typer.Option("--from", metavar="SCHEDULE", help="Start from this schedule's template."),
    ] = None,
    profile: Annotated[
        str | None, typer.Option(metavar="quick|standard|burn-in", help="How much to run.")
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
    peers: PeersOption = None,
    rack_label: Annotated[
        str | None, typer.Option(metavar="KEY", help="The node label that names racks.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="Its name; one is made up if left out.")] = None,
    detach: Annotated[bool, typer.Option("--detach", help="Print its name, and exit.")] = False,
    dry_run: DryRunOption = False,
    timeout: TimeoutOption = None,
    namespace: NamespaceOption = None,
    context: ContextOption = None,
    kubeconfig: KubeconfigOption = None,
    output: OutputOption = OutputFormat.TEXT,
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
    spec = _set(
        profile=profile or (duration and "burn-in"),
        duration=seconds("--duration", duration),
        backend=backend,
        onFailure=on_failure and {"action": on_failure.capitalize()},
    )
    with connection(kubeconfig, context) as client:
        from commval.cli.live import watch
        from commval_operator.commands.installation import find_operator
        from commval_operator.commands.reports import load_report
        from commval_operator.commands.starting import Request, draft

        operator = find_operator(client, namespace)
        operator.require()
        if on_failure and on_failure.lower() != "none":
            operator.require_node_actions("--on-failure")
        request = Request(
            everything=everything,
            racks=rack or [],
            nodes=node or [],
            pods=pods,
            pods_namespace=pods_namespace,
            schedule=schedule,
            peers=peers,
            spec=spec,
            target=_set(onlyIdle=only_idle, rackLabel=rack_label),
        )
        manifest = draft(client, operator, request).manifest(operator.namespace, name)
        if dry_run:
            show_manifest(manifest)
        validation = submit(client, manifest)
        if detach:
            typer.echo(validation.meta.name)
            return
        report = load_report(client, operator, watch(client, validation, patience))
    finish(report, output)


def submit(client: "Client", manifest: "Json") -> "Validation":
    from commval_operator.commands.starting import create

    validation = create(client, manifest)
    typer.echo(
        f"Started {validation.meta.name} in namespace {validation.meta.namespace}.", err=True
    )
    return validation


def show_manifest(manifest: "Json") -> NoReturn:
    import yaml

    typer.echo(yaml.safe_dump(manifest, sort_keys=False), nl=False)
    raise typer.Exit


def _set(**fields: Any) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}
