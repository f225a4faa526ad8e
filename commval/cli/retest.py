"""`commval retest`."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from commval.cli.cluster import (
    ContextOption,
    KubeconfigOption,
    NamespaceOption,
    TimeoutOption,
    connection,
    seconds,
)
from commval.cli.output import OutputFormat, OutputOption
from commval.cli.start import DryRunOption, show_manifest, submit
from commval.errors import InputError

if TYPE_CHECKING:
    from commval.report.model import Report
    from commval_operator.commands.fleet_view import FleetView
    from commval_operator.commands.installation import Operator
    from commval_operator.kube.client import Client

_LIFT_SECONDS = 60
"""A gate takes its taint off a moment after the verdict."""


def retest(
    node: Annotated[str, typer.Argument(metavar="NODE", help="The node that was repaired.")],
    dry_run: DryRunOption = False,
    timeout: TimeoutOption = None,
    namespace: NamespaceOption = None,
    context: ContextOption = None,
    kubeconfig: KubeconfigOption = None,
    output: OutputOption = OutputFormat.TEXT,
) -> None:
    """Rerun what a node failed, with idle peers. Exits with 0 only if it is released."""
    from commval.api.findings import Verdict
    from commval.report.render import write_report
    from commval.report.render.wording import one_line

    patience = seconds("--timeout", timeout)
    with connection(kubeconfig, context) as client:
        from commval_operator.commands.fleet_view import FleetView
        from commval_operator.commands.installation import find_operator
        from commval_operator.commands.nodes import require_known
        from commval_operator.commands.retest.outcome import why_not_released

        operator = find_operator(client, namespace)
        operator.require()
        view = FleetView.read(client, operator)
        require_known("node", [node], view.nodes)
        was_out = bool(why_not_released(view, node))
        if view.nodes[node].quarantine or view.nodes[node].is_held:
            operator.require_node_actions(f"releasing {node} by a retest")
        if any(failure.repeated for failure in view.failures_of(node)):
            typer.echo(
                f"A part of {node} has failed twice. Only a new part's pass counts.", err=True
            )
        report, view = _run(client, operator, view, node, patience, dry_run)
    objection = why_not_released(view, node)
    if objection:
        report.notes.append(conclusion := f"{node} is not released: {objection}.")
    elif report.verdict is Verdict.PASSED:
        conclusion = f"{node} is released." if was_out else f"{node} has passed."
    else:
        conclusion = f"{node} has not passed."
    write_report(report, output.value)
    typer.echo(one_line(conclusion), err=True)
    if objection and report.verdict is Verdict.PASSED:
        raise typer.Exit(
            (Verdict.FAILED if view.failures_of(node) else Verdict.INCONCLUSIVE).exit_code
        )
    raise typer.Exit(report.verdict.exit_code)


def _run(
    client: "Client",
    operator: "Operator",
    view: "FleetView",
    node: str,
    patience: int | None,
    dry_run: bool,
) -> tuple["Report", "FleetView"]:
    """One validation for each need, until one does not pass. Gives the last one's report."""
    from commval.api.findings import Verdict
    from commval.cli.live import watch
    from commval_operator.commands.fleet_view import FleetView
    from commval_operator.commands.reports import load_report
    from commval_operator.commands.retest.outcome import await_lifting
    from commval_operator.commands.retest.planning import Need, needs_of, plan_retest

    began, tried = time.monotonic(), set()
    need = next(iter(needs_of(view, node)), Need(""))
    while True:
        manifest = plan_retest(client, operator, view, node, need)
        if dry_run:
            show_manifest(manifest)
        left = patience and max(1, round(patience - (time.monotonic() - began)))
        report = load_report(client, operator, watch(client, submit(client, manifest), left))
        view = FleetView.read(client, operator)
        if node not in view.nodes:
            raise InputError(f"{node} left the cluster during {report.name}")
        tried.add(need.key)
        needs = needs_of(view, node)
        if report.verdict is not Verdict.PASSED or (needs and needs[0].key in tried):
            return report, view
        if not needs:
            return report, await_lifting(client, view, node, _LIFT_SECONDS)
        need = needs[0]
