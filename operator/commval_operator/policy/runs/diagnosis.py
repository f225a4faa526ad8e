"""Why a group's pods have not started, in words that say what to mend."""

import re
from dataclasses import dataclass

from commval.words import clipped
from commval_operator.model import names
from commval_operator.model.actions import Launch
from commval_operator.model.snapshot import Children, Group, Pod
from commval_operator.model.stored import Run

_IMAGE = "Check the image's name, its architecture (Grace is arm64) and imagePullSecrets."
_DRIVER = "Check that NVIDIA's DRA driver runs: its controller, and its plugin on each node."
_PASSIVE_VALUES = "Check the chart's passive values with `commval doctor`."
_REFUSED_FOR_GOOD = (400, 404, 413, 422)


@dataclass(frozen=True)
class Holdup:
    message: str
    next_step: str
    hopeless: bool = False
    """Waiting for the deadline would change nothing."""


_REFUSALS = [
    (
        re.compile("violates PodSecurity"),
        "Pod Security refuses the pods",
        "Remove what it names from the spec, or use a namespace whose level allows it.",
        True,
    ),
    (
        re.compile("exceeded quota|failed quota"),
        "The namespace's quota refuses the pods",
        "Raise the ResourceQuota, set spec.resources, or lower maxParallelGroups.",
        False,
    ),
    (
        re.compile(r'RuntimeClass "[^"]+" not found'),
        "The pods' RuntimeClass does not exist",
        "Set spec.runtimeClassName to one that `kubectl get runtimeclasses` lists, or create it.",
        True,
    ),
    (
        re.compile("ValidationError|is invalid"),
        "The pods are invalid",
        "Correct the field that it names in the validation's spec.",
        True,
    ),
    (
        re.compile("is forbidden|denied the request"),
        "The API server refuses the pods",
        "Mend what the message names, and run it again.",
        False,
    ),
]


def diagnose(run: Run, group: Group) -> Holdup:
    children, retry = group.children, group.retry
    if children.job is None:
        if retry and retry.action is Launch:
            return Holdup(
                f"The group's objects cannot be created: {retry.message}",
                "Mend what the message names. `commval doctor` checks the operator's rights.",
                retry.code in _REFUSED_FOR_GOOD,
            )
        if children.pods or (children.domain and children.domain.deleting):
            return Holdup("An earlier attempt's pods or ComputeDomain are still there", _DRIVER)
        return Holdup("The MPIJob is being created", "See the operator's log.")
    complete = len(children.workers) >= len(run.nodes)
    if not (complete and children.launcher) and (refusal := _refusal(run, children)):
        return refusal
    if not children.pods:
        what = "has made no pods for" if children.job.noticed else "has not picked up"
        return Holdup(
            f"mpi-operator {what} MPIJob {group.object_name}",
            "Check that mpi-operator runs and watches this namespace, and read its log.",
        )
    waiting = [pod for pod in children.pods if not pod.ready]
    if waiting:
        ready = sum(pod.ready for pod in children.workers)
        holdup = _pod_holdup(max(waiting, key=_tells_most), run, children)
        message = f"{ready} of {len(run.nodes)} workers are ready; {holdup.message}"
        return Holdup(message, holdup.next_step, holdup.hopeless)
    return Holdup(
        f"mpi-operator has not made {'the launcher' if complete else 'every worker'}",
        "Check that mpi-operator runs, and see the MPIJob's events.",
    )


def readers_refused(group: Group) -> Holdup | None:
    """Why a passive group's pods cannot be made. A quota makes room as the first of them end."""
    if not (retry := group.retry) or retry.action is not Launch:
        return None
    for_good = retry.code in _REFUSED_FOR_GOOD or (
        retry.code == 403 and "quota" not in retry.message
    )
    # Without the pod's name, it is one cause for all nodes.
    message = re.sub(r'^pods "[^"]*" is forbidden: ', "", retry.message)
    return Holdup(f"The readers cannot be created: {message}", _PASSIVE_VALUES, for_good)


def reader_holdup(pod: Pod | None, run: Run, children: Children) -> Holdup:
    if pod is None:
        return Holdup("The reader was not created in time", "See the operator's log.")
    warning = next(iter(_latest_warnings(run, children)), "")
    detail = clipped(pod.message or warning, 600)
    message = f"The reader did not start in time ({pod.reason or pod.phase})"
    next_step = _IMAGE if "Image" in pod.reason else f"Check the node's kubelet. {_PASSIVE_VALUES}"
    return Holdup(f"{message}: {detail}" if detail else message, next_step)


def _tells_most(pod: Pod) -> tuple[bool, bool]:
    return pod.reason not in ("", "ContainerCreating"), pod.role == names.WORKER


def _latest_warnings(run: Run, children: Children) -> list[str]:
    # Events have whole seconds.
    since = run.started_at.replace(microsecond=0)
    recent = [event for event in children.warnings if event.at >= since]
    recent.sort(key=lambda event: event.at, reverse=True)
    return [f"{event.reason}: {event.message}" for event in recent]


def _refusal(run: Run, children: Children) -> Holdup | None:
    failure = children.job.failure if children.job else None
    for text in [*_latest_warnings(run, children), *filter(None, [failure])]:
        for pattern, summary, next_step, hopeless in _REFUSALS:
            if pattern.search(text):
                return Holdup(f"{summary}: {text.partition(': ')[2] or text}", next_step, hopeless)
    return None


def _pod_holdup(pod: Pod, run: Run, children: Children) -> Holdup:
    who = f"the {pod.role} on {pod.node}" if pod.node else f"a {pod.role}"
    detail = clipped(pod.message, 600)
    if "Image" in pod.reason:
        never = pod.reason in ("InvalidImageName", "ErrImageNeverPull")
        return Holdup(f"{who} is in {pod.reason}: {detail}", _IMAGE, never)
    if pod.reason == "SchedulingGated":
        return Holdup(
            f"{who} is held by a scheduling gate",
            "Read the log of what set the gate. Kueue keeps it if it chose another rack: end its "
            "Topology at kubernetes.io/hostname, or give each rack a flavor.",
        )
    if pod.node is None:
        if children.domain and not children.domain.noticed:
            return Holdup("NVIDIA's DRA driver has not picked up the ComputeDomain", _DRIVER)
        return Holdup(
            f"{who} is unschedulable: {detail}" if detail else f"{who} awaits the scheduler",
            "Free the nodes' GPUs and ComputeDomain channels, raise timeouts.scheduling, or test "
            "only idle nodes with onlyIdle.",
        )
    if pod.started:
        return Holdup(
            f"{who} runs, but its sshd does not answer",
            f"Read `kubectl logs {pod.name}`, and check that the image is a workloads image.",
        )
    warnings = [text for text in _latest_warnings(run, children) if "Scheduling" not in text]
    detail = detail or clipped(next(iter(warnings), ""), 600)
    return Holdup(
        f"{who} is in {pod.reason or pod.phase}" + (f": {detail}" if detail else ""),
        _DRIVER if "DynamicResources" in detail else f"See `kubectl describe pod {pod.name}`.",
    )
