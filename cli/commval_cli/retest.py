"""`commval retest`."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Annotated

import typer

from commval.api.findings import Verdict
from commval.errors import InputError
from commval.hosts import fold_hosts
from commval.report.model import Report
from commval.report.render import write_report
from commval.words import one_line
from commval_cli import options
from commval_cli.cluster.drafts import submit
from commval_cli.cluster.fleet_status import ANY_NODE, node_status
from commval_cli.cluster.installation import Operator, connection, read_health, serving_operator
from commval_cli.cluster.nodes import chosen_nodes, grouped
from commval_cli.cluster.reports import load_report
from commval_cli.cluster.retest.planning import needs_of
from commval_cli.cluster.retest.rounds import Rounds
from commval_cli.cluster.waiting import polled
from commval_cli.live import watch
from commval_cli.options import OutputFormat, seconds
from commval_operator.kube.client import Client
from commval_operator.kube.fleet import read_nodes
from commval_operator.policy.health.fleet import FleetHealth

_LIFT_SECONDS = 60
"""A gate takes its taint off a moment after the verdict."""


def retest(
    node: Annotated[
        str | None, typer.Argument(metavar="[NODE]", help="The node that was repaired.")
    ] = None,
    rack: options.Racks = None,
    dry_run: options.DryRun = False,
    timeout: options.Timeout = None,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
    output: options.Output = OutputFormat.TEXT,
) -> None:
    """Rerun what a node or a rack failed. Exits with 0 only if every node is released."""
    patience = seconds("--timeout", timeout)
    if (node is None) == (not rack):
        raise InputError("either name the node to retest, or give --rack")
    with connection(kubeconfig, context) as client:
        operator = serving_operator(client, namespace)
        health = read_health(client, operator)
        nodes = chosen_nodes(health, [] if node is None else [node], rack, health.nodes)
        was_out = [name for name in nodes if _why_out(health, name)]
        if marked := [n for n in nodes if health.nodes[n].quarantine or health.nodes[n].is_held]:
            operator.require_node_actions(f"releasing {fold_hosts(marked)} by a retest")
        for name in nodes:
            for failure in (each for each in health.failures_of(name) if each.repeated):
                typer.echo(f"The {failure.kind} of {name} stands until {failure.until}.", err=True)
        rounds = Rounds(client, operator, nodes, by_rack=bool(rack))
        report, health, refused = _run(client, operator, health, rounds, patience, dry_run)
    out = grouped((name for name in nodes if name not in rounds.busy), partial(_why_out, health))
    free = [name for name in out.pop("", []) if name not in refused]
    if report.verdict is Verdict.PASSED:  # Nothing is said of those that took no part.
        free = [name for name in free if name in was_out or name in rounds.taken]
    objections = [*refused.values(), *(_not_released(*each) for each in out.items())]
    objections += _not_tested(rounds.busy, health)
    report.notes += objections
    write_report(report, output.value)
    for line in [*_conclusion(free, report.verdict, was_out=bool(was_out)), *objections]:
        typer.echo(one_line(line), err=True)
    verdict = report.verdict
    if objections and verdict is Verdict.PASSED:
        verdict = Verdict.FAILED if any(map(health.failures_of, nodes)) else Verdict.INCONCLUSIVE
    raise typer.Exit(verdict.exit_code)


def _run(
    client: Client,
    operator: Operator,
    health: FleetHealth,
    rounds: Rounds,
    patience: int | None,
    dry_run: bool,
) -> tuple[Report, FleetHealth, dict[str, str]]:
    """Runs validations until one does not pass or none is left.

    Gives the last one's report, and by node why no run could be planned for it.
    """
    began, nodes = time.monotonic(), rounds.nodes
    if (manifest := rounds.first(health)) is None:
        typer.echo("\n".join(_not_tested(rounds.busy, health)), err=True)
        raise typer.Exit(Verdict.INCONCLUSIVE.exit_code)
    while True:
        left = patience and max(1, round(patience - (time.monotonic() - began)))
        validation = submit(client, manifest, dry_run=dry_run)
        report = load_report(client, operator, watch(client, validation, left))
        health = read_health(client, operator)
        if gone := [name for name in nodes if name not in health.nodes]:
            raise InputError(f"{fold_hosts(gone)} left the cluster during {report.name}")
        if report.verdict is not Verdict.PASSED:
            return report, health, {}
        if (following := rounds.following(health)) is None:
            refused = {name: str(error) for name, error in rounds.refusals.items()}
            return report, _once_lifted(client, operator, health, nodes), refused
        manifest = following


def _once_lifted(
    client: Client, operator: Operator, health: FleetHealth, nodes: Sequence[str]
) -> FleetHealth:
    """The fleet's health once the operator has taken off the holds that nothing asks for."""

    def is_due(name: str) -> bool:
        node = health.nodes[name]
        stays = node.is_held_by_hand or health.entry(name).unreadable or needs_of(health, name)
        return bool(node.hold and node.is_held and not stays)

    if not (due := list(filter(is_due, nodes))):
        return health
    for seen in polled(lambda: read_nodes(client, due), _LIFT_SECONDS):
        if not any(each.is_held for each in seen.values()):
            break
    return read_health(client, operator)


def _why_out(health: FleetHealth, name: str) -> str:
    """What keeps the node out, if anything, with ANY_NODE for its name."""
    status = node_status(health, name)
    if worst := max(status.failures, key=lambda each: each.repeated, default=None):
        return f"its {worst.kind} stands until {worst.until}"
    if needs_of(health, name) or status.held or status.quarantined:
        return f"it {status.reason}. {status.advice.rstrip('.')}"
    return ""


def _not_released(why: str, nodes: list[str]) -> str:
    if nodes[1:]:
        return f"{fold_hosts(nodes, len(nodes))} are not released. For each, {why}."
    # The advice comes last, and a hold's reason is the user's own text.
    reason, dot, advice = why.rpartition(". ")
    return f"{nodes[0]} is not released: {reason}{dot}{advice.replace(ANY_NODE, nodes[0])}."


def _not_tested(busy: list[str], health: FleetHealth) -> list[str]:
    return [
        f"Busy, and not tested since the failure: {fold_hosts(own, len(own))}. "
        f"Run `commval retest --rack {rack}` again once the jobs have ended."
        for rack, own in grouped(busy, health.rack_of).items()
    ]


def _conclusion(free: list[str], verdict: Verdict, *, was_out: bool) -> list[str]:
    """What to say of the nodes that nothing keeps out."""
    are, have = ("are", "have") if free[1:] else ("is", "has")
    said = f"{are} released" if was_out else f"{have} passed"
    if verdict is not Verdict.PASSED:
        said = f"{have} no failure or hold" if free[1:] else "has not passed"
    return [f"{fold_hosts(free, len(free))} {said}."] if free else []
