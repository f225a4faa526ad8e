"""Workers and nodes that went away under a run. They explain its hangs, so no part is blamed."""

from collections.abc import Iterable, Mapping

from commval.report.model import Finding
from commval.words import clipped, some
from commval_operator.model.snapshot import Children, Node, Pod
from commval_operator.model.stored import Run
from commval_operator.model.wording import setup_error

_RUN_AGAIN = "Find out what removed it (a drain, a preemption, a person), and run it again."


def how_it_ended(pod: Pod) -> str:
    if pod.reason == "OOMKilled":
        return "ran out of memory (OOMKilled)"
    cause = ": ".join(filter(None, (pod.reason, clipped(pod.message, 300))))
    verb = "ended" if pod.ended else "was deleted"
    return f"{verb} ({cause})" if cause else verb


def lost_workers(run: Run, children: Children) -> Finding | None:
    # mpi-operator removes the workers of a finished job.
    tidying = children.job is None or children.job.finished
    launcher = children.launcher
    causes, out_of_memory = {}, False
    for pod in children.workers:
        node = pod.node or pod.name
        replaced = run.workers.get(node, pod.uid) != pod.uid or (
            launcher is not None and launcher.started and pod.created_at > launcher.created_at
        )
        if pod.deleting and tidying and pod.reason not in ("OOMKilled", "Evicted"):
            continue
        if pod.ended or (pod.deleting and run.workers):
            causes[node] = f"the worker on {node} {how_it_ended(pod)}"
            out_of_memory |= pod.reason == "OOMKilled"
        elif replaced and pod.node:
            causes[node] = f"the worker on {node} was deleted and recreated"
    if not tidying:
        present = {pod.node for pod in children.workers}
        causes |= {
            node: f"the worker on {node} was deleted" for node in run.workers if node not in present
        }
    if not causes:
        return None
    return setup_error(
        f"A worker was lost: {some(list(causes.values()), 3, '; ')}",
        "Raise the workers' memory in spec.resources." if out_of_memory else _RUN_AGAIN,
    )


def lost_nodes(names: Iterable[str], nodes: Mapping[str, Node]) -> Finding | None:
    causes = [
        f"{name} went NotReady" if name in nodes else f"{name} was deleted from the cluster"
        for name in names
        if name not in nodes or not nodes[name].ready
    ]
    if not causes:
        return None
    return setup_error(
        f"A node was lost during the run: {some(causes, 3, '; ')}",
        "Find out why the node went (power, a reboot, the kubelet), and run it again.",
    )
