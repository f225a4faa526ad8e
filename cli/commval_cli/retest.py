"""`commval retest`."""

import time
from typing import Annotated

import typer

from commval.api.findings import Verdict
from commval.errors import InputError
from commval.report.model import Report
from commval.report.render import write_report
from commval.words import one_line
from commval_cli import options
from commval_cli.cluster.drafts import submit
from commval_cli.cluster.fleet_status import node_status
from commval_cli.cluster.installation import Operator, connection, read_health, serving_operator
from commval_cli.cluster.nodes import require_known
from commval_cli.cluster.reports import load_report
from commval_cli.cluster.retest.planning import Need, needs_of, plan_retest
from commval_cli.cluster.waiting import polled
from commval_cli.live import watch
from commval_cli.options import OutputFormat, seconds
from commval_operator.kube.client import Client
from commval_operator.kube.fleet import read_nodes
from commval_operator.policy.health.fleet import FleetHealth

_LIFT_SECONDS = 60
"""A gate takes its taint off a moment after the verdict."""


def retest(
    node: Annotated[str, typer.Argument(metavar="NODE", help="The node that was repaired.")],
    dry_run: options.DryRun = False,
    timeout: options.Timeout = None,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
    output: options.Output = OutputFormat.TEXT,
) -> None:
    """Rerun what a node failed, with idle peers. Exits with 0 only if it is released."""
    patience = seconds("--timeout", timeout)
    with connection(kubeconfig, context) as client:
        operator = serving_operator(client, namespace)
        health = read_health(client, operator)
        require_known("node", [node], health.nodes)
        was_out = bool(_why_out(health, node))
        if health.nodes[node].quarantine or health.nodes[node].is_held:
            operator.require_node_actions(f"releasing {node} by a retest")
        for failure in (each for each in health.failures_of(node) if each.repeated):
            typer.echo(f"The {failure.kind} of {node} stands until {failure.until}.", err=True)
        report, health = _run(client, operator, health, node, patience, dry_run)
    objection = _why_out(health, node)
    if objection:
        report.notes.append(conclusion := f"{node} is not released: {objection}.")
    elif report.verdict is Verdict.PASSED:
        conclusion = f"{node} is released." if was_out else f"{node} has passed."
    else:
        conclusion = f"{node} has not passed."
    write_report(report, output.value)
    typer.echo(one_line(conclusion), err=True)
    verdict = report.verdict
    if objection and verdict is Verdict.PASSED:
        verdict = Verdict.FAILED if health.failures_of(node) else Verdict.INCONCLUSIVE
    raise typer.Exit(verdict.exit_code)


def _run(
    client: Client,
    operator: Operator,
    health: FleetHealth,
    node: str,
    patience: int | None,
    dry_run: bool,
) -> tuple[Report, FleetHealth]:
    """One validation for each need, until one does not pass. Gives the last one's report."""
    began, tried = time.monotonic(), set()
    need = next(iter(needs_of(health, node)), Need(""))
    while True:
        manifest = plan_retest(client, operator, health, node, need)
        left = patience and max(1, round(patience - (time.monotonic() - began)))
        validation = submit(client, manifest, dry_run=dry_run)
        report = load_report(client, operator, watch(client, validation, left))
        health = read_health(client, operator)
        if node not in health.nodes:
            raise InputError(f"{node} left the cluster during {report.name}")
        tried.add(need.key)
        needs = needs_of(health, node)
        if report.verdict is not Verdict.PASSED or (needs and needs[0].key in tried):
            return report, health
        if not needs:
            return report, _once_lifted(client, operator, health, node)
        need = needs[0]


def _once_lifted(client: Client, operator: Operator, health: FleetHealth, name: str) -> FleetHealth:
    """The fleet's health once the operator has taken off a hold that nothing asks for any more."""
    node = health.nodes[name]
    if not (node.hold and node.is_held) or node.is_held_by_hand or health.entry(name).unreadable:
        return health
    for seen in polled(lambda: read_nodes(client, [name]), _LIFT_SECONDS):
        if not seen.get(name, node).is_held:
            break
    return read_health(client, operator)


def _why_out(health: FleetHealth, name: str) -> str | None:
    status = node_status(health, name)
    if worst := max(status.failures, key=lambda each: each.repeated, default=None):
        return f"its {worst.kind} stands until {worst.until}"
    if status.gates or status.held or status.quarantined:
        return f"it {status.reason}. {status.needs[0].rstrip('.')}"
    return None
