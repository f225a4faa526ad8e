"""`doctor`'s check of the chart's consent to passive readings, and of the pods that it makes."""

from datetime import UTC, datetime

from commval.api.model import Profile
from commval.api.spec import ValidationSpec
from commval.words import some
from commval_cli.cluster.answers import Answer, Health
from commval_operator.kube import manifests
from commval_operator.kube.client import ApiError, Client
from commval_operator.kube.kinds import PODS, SCHEDULES
from commval_operator.kube.parsing import parse_schedule
from commval_operator.model.requirement import Interconnect
from commval_operator.model.snapshot import Meta, Node
from commval_operator.model.stored import Run
from commval_operator.settings import Settings

_REMEDY = (
    "Change the chart's passive.runtimeClassName or passive.podOverlay, as docs/tasks/passive.md "
    "shows, or the namespace's Pod Security level."
)


def _without_consent(client: Client, namespace: str) -> Answer:
    refused = [
        each.meta.name
        for each in map(parse_schedule, client.items(SCHEDULES, namespace))
        if each.spec and each.spec.template.spec.is_passive and not each.spec.suspend
    ]
    if not refused:
        return Answer(Health.OK, "off; the chart's passive.enabled allows it")
    return Answer(
        Health.FAILED,
        f"off, so every reading of schedule {some(refused)} ends as Inconclusive",
        "Upgrade the chart with --set passive.enabled=true, or delete the schedule.",
    )


def passive_access(client: Client, namespace: str, nodes: list[Node], settings: Settings) -> Answer:
    """A dry run meets the RuntimeClass, Pod Security and quotas. Only a reading meets the GPUs."""
    if settings.passive is None:
        return _without_consent(client, namespace)
    now, node = datetime.now(UTC), nodes[0].name if nodes else "any"
    spec = settings.with_defaults(ValidationSpec(profile=Profile.PASSIVE))
    run = Run(nodes=[node], ranks_per_node=1, reach=Interconnect.NODE, started_at=now)
    pod = manifests.reader_pod(Meta(namespace, "doctor", "", now), node, spec, run, node, settings)
    del pod["metadata"]["ownerReferences"]
    try:
        client.create(PODS, pod, dry_run=True)
    except ApiError as error:
        if error.code in (0, 401) or "cannot create resource" in str(error):
            raise
        return Answer(Health.FAILED, f"the API server refuses a reader: {error}", _REMEDY)
    check = f"commval start --profile passive --node {node}"
    return Answer(Health.OK, f"a reader is admitted; `{check}` shows if it sees the GPUs")
