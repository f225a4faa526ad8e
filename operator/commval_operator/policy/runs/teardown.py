"""Clears a group away in the safe order: MPIJob, pods, ComputeDomain, node labels, the turn.

Deleting a ComputeDomain kills IMEX under running pods, and a node takes one domain at a time.
Every wait is bounded, so that a dead kubelet or controller never keeps the nodes.
"""

from collections.abc import Mapping
from datetime import timedelta

from commval.api.spec import ValidationSpec
from commval_operator.model.actions import (
    Action,
    DeleteDomain,
    DeleteJob,
    EndRun,
    PostEvent,
    SaveRun,
)
from commval_operator.model.names import DOMAIN_LABEL, RUN_LABEL
from commval_operator.model.snapshot import Group, Node

_WAIT_SECONDS = 120
_LEAST_WAIT_SECONDS = 15
"""Pods may take 10 s to stop."""


def is_clear(group: Group) -> bool:
    """Whether nothing is left to do. What is still being deleted is up to its controller."""
    parts = (group.children.job, group.children.domain)
    is_idle = not (group.acting or group.run or _has_readers_to_delete(group))
    return is_idle and all(not p or p.deleting for p in parts)


def _has_readers_to_delete(group: Group, *, insist: bool = False) -> bool:
    """One refusal is enough to give up, since withdrawing consent takes the right away."""
    was_refused = group.retry is not None and group.retry.action is DeleteJob
    return (insist or not was_refused) and any(not pod.deleting for pod in group.children.readers)


def tear_down(
    spec: ValidationSpec, group: Group, nodes: Mapping[str, Node] | None
) -> tuple[Action, ...]:
    run, children = group.run, group.children
    job, domain, now = children.job, children.domain, children.seen_at
    job_stands = job is not None and not job.deleting
    domain_stands = domain is not None and not domain.deleting
    if run is None:
        # Its ConfigMap was deleted, and with it the clock.
        pods_run = any(not (pod.deleting or pod.ended) for pod in children.pods)
        if job_stands or _has_readers_to_delete(group):
            return (DeleteJob(),)
        return (DeleteDomain(),) if domain_stands and not pods_run else ()
    stopping = SaveRun(run.model_copy(update={"stopping_since": now}))
    if job_stands:
        return (stopping, DeleteJob())
    if run.stopping_since is None and children.exist:
        return (stopping,)
    patience = timedelta(
        seconds=min(_WAIT_SECONDS, max(_LEAST_WAIT_SECONDS, spec.timeouts.scheduling))
    )
    overdue = run.stopping_since is not None and now - run.stopping_since > patience
    if _has_readers_to_delete(group, insist=not overdue):
        return (DeleteJob(),)
    if domain_stands:
        return (stopping, DeleteDomain()) if overdue or not (job or children.pods) else ()
    labels = (nodes[n].labels.get(DOMAIN_LABEL, "") for n in run.nodes if nodes and n in nodes)
    if not (children.exist or (run.domain_uid and (nodes is None or run.domain_uid in labels))):
        return (EndRun(),)
    if not overdue:
        return () if run.stopping_since else (stopping,)
    left = "pods" if children.pods or job else "ComputeDomain"
    advice = "Check the kubelets, and the controller of NVIDIA's DRA driver."
    if _has_readers_to_delete(group, insist=True):
        advice = (
            "The operator could not delete them, which takes the chart's passive.enabled. Delete "
            f"the validation, or the pods labelled {RUN_LABEL}={group.object_name}."
        )
    elif children.readers:
        advice = "Check the kubelets."
    message = f"Group {group.name}: its {left} did not go away in time. {advice}"
    return (EndRun(), PostEvent("TeardownSlow", message, warning=True))
