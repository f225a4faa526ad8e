"""Follows a passive group: one pod reads each node, and a node that is not read hides no other."""

from datetime import timedelta

from commval.api.spec import ValidationSpec
from commval.api.status import GroupPhase
from commval.evidence.model import Fault
from commval.evidence.readings import READING_SECONDS, unread
from commval_operator.model import names
from commval_operator.model.actions import Action, DeleteJob, Judge, Launch
from commval_operator.model.snapshot import Group, Node, Pod, Snapshot
from commval_operator.model.stored import Run
from commval_operator.policy.runs.diagnosis import Holdup, reader_holdup, readers_refused
from commval_operator.policy.runs.losses import how_it_ended
from commval_operator.policy.runs.progress import Progress, judging, scheduling_seconds


def follow_readers(spec: ValidationSpec, group: Group, run: Run, snapshot: Snapshot) -> Progress:
    """A reading changes nothing, so a pod that has gone is simply made again."""
    nodes, limit = snapshot.nodes or {}, scheduling_seconds(spec)
    by_name = {pod.name: pod for pod in group.children.readers if not pod.deleting}
    pods = {node: by_name.get(names.reader_name(group.object_name, node)) for node in run.nodes}
    unended = {node: pod for node, pod in pods.items() if not (pod and pod.ended)}
    waiting = {n: pod for n, pod in unended.items() if not (n in nodes and nodes[n].driver_work)}
    if any(pod and pod.started for pod in waiting.values()):
        limit += READING_SECONDS
    refusal = readers_refused(group)
    is_late = group.children.seen_at - run.started_at > timedelta(seconds=limit)
    if waiting and not (is_late or (refusal and refusal.hopeless)):
        actions: list[Action] = []
        if in_the_way := [pod.name for node, pod in unended.items() if pod and node not in waiting]:
            actions.append(DeleteJob(tuple(in_the_way)))
        if not all(waiting.values()):
            actions.append(Launch(run.model_copy(update={"nodes": list(waiting)})))
        return Progress(GroupPhase.RUNNING, refusal.message if refusal else None, tuple(actions))
    sources = {
        name: _source(pod, nodes.get(name), refusal or reader_holdup(pod, run, group.children))
        for name, pod in pods.items()
    }
    return judging(spec, group, Judge(readers=sources))


def _source(pod: Pod | None, node: Node | None, holdup: Holdup) -> str | Fault:
    """The pod whose log has the node's reading, or why there is none."""
    if node and node.driver_work and not (pod and pod.ended):
        return unread("The reading made way for work on the driver", "Read it again afterwards.")
    if pod and pod.ended and pod.reason and pod.reason != "Error":
        return unread(f"The reader {how_it_ended(pod)}")
    return pod.name if pod and pod.started else unread(holdup.message, holdup.next_step)
