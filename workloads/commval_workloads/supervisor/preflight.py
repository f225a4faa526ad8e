"""Before any rank starts: wait for the hosts, and learn which node each one is."""

import time
from collections import Counter

from commval import __version__
from commval.catalogue.plan import Plan
from commval.evidence.model import Fault, FaultKind
from commval.words import some
from commval_workloads.supervisor.mpi.config import Deadline, LaunchConfig
from commval_workloads.supervisor.mpi.hosts import Answer, Host, Unreachable, ask_agents
from commval_workloads.supervisor.mpi.launch import time_fault
from commval_workloads.supervisor.mpi.secrecy import learn_from_workers

_ANSWER_SECONDS = 20.0
_RETRY_SECONDS = 0.5
_WITHOUT_A_PROMPT = "ssh reaches each host without a prompt"


def find_hosts(plan: Plan, config: LaunchConfig, deadline: Deadline) -> list[Host] | Fault:
    """The hosts in the order of the plan's nodes, or why the run cannot start."""
    if config.addresses is None:
        return [Host(node) for node in plan.nodes]
    answers, unreachable = _wait_for_answers(config.addresses, config, deadline)
    if unreachable and deadline.interrupted_by:
        return time_fault(deadline)
    if unreachable:
        # ssh's last words may quote a value that the other workers have too.
        learn_from_workers(plan, config, [Host(address, address) for address in answers])
        return _unreachable(plan, config, answers, unreachable)
    if others := {a: answer for a, answer in answers.items() if answer.version != __version__}:
        return _setup(
            f"{some(list(others))} has commval {next(iter(others.values())).version}, "
            f"and the launcher has {__version__}.",
            "Install the same version everywhere; in a cluster, pin the image by its digest.",
        )
    if not config.in_workers:
        return [Host(address, address) for address in answers]
    if nameless := [address for address, answer in answers.items() if not answer.node]:
        return _setup(
            f"{some(nameless)} does not know its node.",
            "Workers must run `python3 -m commval_workloads.worker`, with COMMVAL_NODE_NAME set.",
        )
    found = Counter(str(answer.node) for answer in answers.values())
    if found != Counter(plan.nodes):
        missing = [node for node in plan.nodes if node not in found]
        surplus = list(found - Counter(plan.nodes))
        return _setup(
            f"The workers are not on the planned nodes: none on {some(missing) or 'no node'}, "
            f"and one too many on {some(surplus) or 'no node'}.",
            "Check what changed the workers' affinity, such as an admission webhook.",
        )
    by_node = {answer.node: (address, answer.instance) for address, answer in answers.items()}
    hosts = [Host(node, *by_node[node]) for node in plan.nodes]
    if silent := learn_from_workers(plan, config, hosts):
        return _setup(
            f"The worker on {some(silent)} did not say which values to keep out of the report.",
            "Check the worker pods' logs, and that they have the launcher's image.",
        )
    return hosts


def _wait_for_answers(
    addresses: list[str], config: LaunchConfig, deadline: Deadline
) -> tuple[dict[str, Answer], dict[str, Unreachable]]:
    give_up = time.monotonic() + config.host_wait_seconds
    answers: dict[str, Answer] = {}
    announced: list[str] = []
    while True:
        waiting = [address for address in addresses if address not in answers]
        unreachable = {}
        replies = ask_agents(waiting, config.mpirun.remote_shell, _ANSWER_SECONDS)
        for address, reply in replies.items():
            if isinstance(reply, Answer):
                answers[str(address)] = reply
            else:
                unreachable[str(address)] = reply
        if not unreachable or deadline.interrupted_by or time.monotonic() >= give_up:
            return {a: answers[a] for a in addresses if a in answers}, unreachable
        if list(unreachable) != announced:
            announced = list(unreachable)
            config.observer.note(f"waiting for {some(announced)}")
        time.sleep(_RETRY_SECONDS)


def _unreachable(
    plan: Plan,
    config: LaunchConfig,
    answers: dict[str, Answer],
    unreachable: dict[str, Unreachable],
) -> Fault:
    present = {answer.node if config.in_workers else address for address, answer in answers.items()}
    nodes = [node for node in plan.nodes if node not in present]
    reason = next(iter(unreachable.values())).reason
    way_in = "srun reaches each node" if config.mpirun.remote_shell else _WITHOUT_A_PROMPT
    fault = _setup(
        f"Could not start commval on {some(nodes or list(unreachable))}: {reason}",
        "Check the worker pods' logs, cluster DNS, and that no NetworkPolicy blocks the launcher."
        if config.in_workers
        else f"Check that {way_in}, and that commval is installed there at the same path as here.",
    )
    fault.nodes = nodes
    return fault


def _setup(message: str, next_step: str) -> Fault:
    return Fault(kind=FaultKind.SETUP, message=message, next_step=next_step)
