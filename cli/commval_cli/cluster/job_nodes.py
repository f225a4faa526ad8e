"""What is known about the nodes of a user's job: a passive reading now, and their records."""

import shlex
from collections.abc import Collection, Iterator, Sequence

from commval.api.model import Profile
from commval.api.spec import ValidationSpec
from commval.diagnosis import command_to_test
from commval.errors import InputError
from commval.report.diagnosis import NodeDetail
from commval.report.model import Finding, Report, Suspect
from commval_cli.cluster.drafts import for_nodes, manifest_of, submit
from commval_cli.cluster.installation import Operator
from commval_cli.cluster.reports import load_report
from commval_cli.live import watch
from commval_operator.kube.client import ApiError, Client
from commval_operator.model.history import Happening
from commval_operator.policy.health.fleet import FleetHealth

_READING_SECONDS = 90
_KEPT_SECONDS = 24 * 3600
_LATEST_FAILURES = 3


def read_passively(
    client: Client, operator: Operator, health: FleetHealth, nodes: Sequence[str]
) -> Report | str:
    """The reading, or why there is none. It takes no node out."""
    if operator.is_absent:
        return f"no operator serves namespace {operator.namespace}"
    if operator.settings and not operator.settings.passive:
        return "that needs the chart's passive.enabled"
    spec = ValidationSpec(profile=Profile.PASSIVE, ttl_seconds_after_finished=_KEPT_SECONDS)
    spec = for_nodes(spec, [health.nodes[each] for each in nodes], health, None)
    spec.target.include_cordoned = True
    try:
        manifest = manifest_of(spec, operator.namespace, "diagnose", {})
        validation = submit(client, manifest, dry_run=False)
        return load_report(client, operator, watch(client, validation, _READING_SECONDS))
    except (ApiError, InputError) as error:
        return str(error)


def standing_failures(health: FleetHealth, nodes: Collection[str]) -> Iterator[Finding]:
    for node in nodes:
        for failure in health.failures_of(node):
            yield Finding(
                kind=failure.kind,
                scope=failure.scope,
                suspects=[Suspect(node=node, gpu=failure.gpu, nic=failure.nic)],
                message=f"{node} failed with {failure.kind} in validation {failure.validation}. "
                f"It last showed on {failure.found_at:%Y-%m-%d}, and has not passed since.",
                next_step=f"Move the job off {node}. `commval report {failure.validation} -n "
                f"{failure.namespace}` says what to mend.",
            )


def node_detail(health: FleetHealth, node: str) -> NodeDetail:
    now = health.of(node)
    failed = [each for each in health.entry(node).events if each.what is Happening.FAILED]
    history = [
        f"{each.at:%Y-%m-%d} {each.kind}{'' if each.gpu is None else f' of GPU {each.gpu}'}"
        for each in failed[-_LATEST_FAILURES:]
    ]
    return NodeDetail(node=node, state=now.state, reason=now.reason, history=history)


def command_for(nodes: Sequence[str], health: FleetHealth, where: Sequence[str]) -> str:
    """`where` are the flags that lead to the operator. Only a retest clears a failure."""
    if len(nodes) == 1 and health.failures_of(nodes[0]):
        return shlex.join(["commval", "retest", nodes[0], *where])
    return f"{command_to_test(nodes)} {shlex.join(where)}"
