"""A group in Kueue's hands: why it waits, for how long it may, and when it makes way."""

import re
from collections.abc import Mapping
from datetime import timedelta

from commval.api.spec import ValidationSpec
from commval.hosts import fold_hosts
from commval.report.model import Finding
from commval.units import format_duration
from commval.words import clipped
from commval_operator.model import names
from commval_operator.model.snapshot import Group, Node, QueueReason
from commval_operator.model.stored import Run
from commval_operator.model.wording import setup_error

_MAKES_WAY_AFTER = timedelta(minutes=2)
"""Kueue admits in seconds what it has room for."""
_NO_FIT = re.compile(
    "Inadmissible|Misconfigured|NoMatchingFlavor|ExceedsMaxQuota|unavailable in ClusterQueue"
    "|> maximum capacity|doesn't match node affinity|untolerated taint|namespace doesn't match"
)
_MAY_FIT = re.compile("insufficient unused quota|[Pp]reempt|topology .* to fit")
"""Kueue gives a reason for each flavor, and one that is only full is enough."""
_QUOTA = (
    "Give the ClusterQueue a flavor for these nodes, with quota for all that the pods ask for: "
    "CPU, memory, GPUs, NICs and the ComputeDomain's channel. `commval plan -o yaml` shows them."
)


def _says(reason: QueueReason | None) -> str:
    if reason is None:
        return "Kueue has not picked up the MPIJob"
    return f"Kueue says: {clipped(reason.message, 600)}" if reason.message else "Kueue says nothing"


def why_queued(spec: ValidationSpec, group: Group) -> str:
    if not spec.queue_name:
        return f"Somebody suspended MPIJob {group.object_name}"
    reason = group.children.queue_reason
    detail = f": {clipped(reason.message, 600)}" if reason and reason.message else ""
    return f"Waiting for Kueue to admit it through {spec.queue_name}{detail}"


def never_admitted(
    spec: ValidationSpec, group: Group, waited: timedelta, scheduling: int
) -> Finding | None:
    """Quota that is in use is worth a long wait. Quota that does not exist is not."""
    reason = group.children.queue_reason
    text = " ".join(reason) if reason else ""
    no_fit = bool(_NO_FIT.search(text)) and not _MAY_FIT.search(text)
    # Nodes do not stay idle for ever.
    limit = scheduling if no_fit or spec.target.only_idle else spec.timeouts.queue
    limit = min(limit, spec.timeouts.queue)
    if waited.total_seconds() <= limit:
        return None
    if not spec.queue_name:
        return setup_error(
            f"MPIJob {group.object_name} stayed suspended for {format_duration(limit)}",
            "If Kueue manages every job of the namespace, set queueName.",
        )
    if reason is None:
        remedy = "Check that Kueue runs, with the integration kubeflow.org/mpijob."
    else:
        remedy = _QUOTA if no_fit else "Free some of the queue's quota, or raise timeouts.queue."
    return setup_error(
        f"Queue {spec.queue_name} did not admit the group within {format_duration(limit)}. "
        + _says(reason),
        remedy,
    )


def may_make_way(spec: ValidationSpec, group: Group, run: Run) -> bool:
    """It has no pods, so it loses nothing but its place in the queue."""
    job, since = group.children.job, run.queued_since
    patience = min(_MAKES_WAY_AFTER, timedelta(seconds=spec.timeouts.scheduling))
    return bool(job and job.suspended and since and group.children.seen_at - since > patience)


def misplaced(run: Run, group: Group, nodes: Mapping[str, Node]) -> Finding | None:
    """Kueue steers pods by a nodeSelector, which may contradict their pinning."""
    staffed = {pod.node for pod in group.children.workers if not pod.deleting}
    for pod in group.children.pods:
        if pod.node or not pod.node_selector:
            continue
        free = [name for name in run.nodes if pod.role == names.LAUNCHER or name not in staffed]
        labels = (nodes[name].labels.items() for name in free if name in nodes)
        if free and not any(all(pair in each for pair in pod.node_selector) for each in labels):
            selector = ",".join(f"{key}={value}" for key, value in pod.node_selector)
            return setup_error(
                f"Kueue sent a {pod.role} to nodes with {selector}, "
                f"and it is for {fold_hosts(free)}",
                "Use a queue with a flavor that covers all of the group's nodes. A Topology must "
                "end at kubernetes.io/hostname, and suits only workers that fill their nodes.",
            )
    return None
