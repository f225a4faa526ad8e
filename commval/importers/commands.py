"""What a command's processes printed, as evidence under the names of the nodes that they ran on.

Unlike with a file, who printed each line is known. The tools themselves know only the pods' names.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from commval.api.model import Launch
from commval.catalogue.plan import Plan, WorkloadPlan
from commval.evidence.model import CommandResult, Fault, FaultKind
from commval.importers.groups import Contents, Group
from commval.importers.outputs import Expectations, tool_output
from commval.importers.placement import Placement
from commval.importers.reader import read_printed
from commval.importers.status.gpu_lists import longest
from commval.importers.status.machines import Machine


class Printed(NamedTuple):
    node: str
    hostname: str
    text: str


def read_command(plan: Plan, workload: WorkloadPlan, printed: Sequence[Printed]) -> CommandResult:
    """`printed` is in rank order. Raises InputError for output past the importers' limits."""
    assert workload.command
    is_one_job = workload.command.launch is Launch.MPI
    jobs = [printed] if is_one_job else [[each] for each in printed]
    spans_nodes = is_one_job and len(plan.nodes) > 1 and not plan.share_gpu
    expected = Expectations(
        thresholds=workload.thresholds, one_clique=plan.one_clique if spans_nodes else None
    )
    result, tables = CommandResult(), list[Group]()
    # Status reports are judged together: what all nodes show is no one tray's fault.
    rest = Group()
    names = _names(printed)
    # The first process last: NCCL's log belongs to the table that follows it.
    read = [read_printed(((each.node, each.text) for each in reversed(job)), names) for job in jobs]
    most_gpus = longest(each for contents in read for _, each in contents.gpu_lists)
    for job, contents in zip(jobs, read, strict=True):
        contents.log = None  # Without a table, NCCL's log shows no test.
        if too_few := _drop_partial_runs(contents, len(job)):
            rest.failures.append(too_few)
        _name_nodes(contents, job, names)
        placed = Placement(contents, most_gpus)
        tables += placed.tables
        rest.failures += placed.rest.failures
        rest.xids += placed.rest.xids
        rest.machines += placed.rest.machines
        rest.notes += placed.rest.notes
        if contents.has_report:
            result.status_of += dict.fromkeys(each.node for each in job)
    rest.machines = _told_apart(rest.machines)
    rest.bystanders = plan.nodes if rest.xids else []
    for group in tables if rest == Group() else [*tables, rest]:
        result.outputs.append(tool_output(plan.group, group, expected, from_command=True))
    return result


def _names(printed: Sequence[Printed]) -> dict[str, str]:
    """The node that each name stands for. One that fits several is left out, and blames none."""
    nodes = defaultdict(set)
    for each in printed:
        for name in (each.hostname, each.hostname.split(".")[0]):
            nodes[name].add(each.node)
    hostnames = {name: min(fitting) for name, fitting in nodes.items() if len(fitting) == 1}
    return hostnames | {each.node: each.node for each in printed}


def _drop_partial_runs(contents: Contents, processes: int) -> Fault | None:
    """Built without MPI, each process tests by itself, on GPUs that the others use too."""
    contents.apart = True
    alone = any(0 < sweep.processes < processes for sweep in contents.sweeps)
    # nvbandwidth's JSON lists only the first host's GPUs, but its matrices have them all.
    gpus = [
        max([len(run.devices), *(len(t.cells) for t in run.tests)]) for run in contents.copy_runs
    ]
    gpus += [len(sweep.devices) for sweep in contents.sweeps if sweep.devices]
    repeated = len(contents.copy_runs) >= processes > 1
    if not (alone or repeated or any(0 < count < processes for count in gpus)):
        return None
    contents.sweeps, contents.copy_runs = [], []
    return Fault(
        kind=FaultKind.SETUP,
        message=f"The command's {processes} processes did not test together, as when a program is "
        "built without MPI.",
        next_step="Build it with the image's Open MPI, or give it launch: perNode.",
    )


def _name_nodes(contents: Contents, job: Sequence[Printed], names: Mapping[str, str]) -> None:
    nodes = {each.node for each in job}

    def node_of(host: str | None) -> str | None:
        return names.get(host or "", job[0].node if len(nodes) == 1 else None)

    for run in contents.copy_runs:
        if len(run.devices) < len(job) and run.devices:
            first, per_node = run.devices[0], len(job) // len(nodes)
            run.devices = [
                first._replace(rank=rank, gpu=rank % per_node, pci_address=None)
                for rank in range(len(job))
            ]
    for each_run in contents.runs:
        count = len(each_run.devices)
        each_run.devices = [
            device._replace(host=job[place * len(job) // count].node)
            for place, device in enumerate(sorted(each_run.devices))
        ]
    for failure in contents.failures:
        failure.nodes = sorted(set(filter(None, map(node_of, failure.nodes or [""]))))
    for xid in contents.xids:
        xid.node = node_of(xid.node)


def _told_apart(machines: Sequence[Machine]) -> list[Machine]:
    """Where several machines' dumps stand under one node's name, none is known to be its own."""
    by_node: dict[str, list[Machine]] = defaultdict(list)
    for machine in machines:
        if machine not in (others := by_node[machine.host.partition("#")[0]]):
            others.append(machine)
    return [
        replace(machine, host=f"{node}#{number}" if len(found) > 1 else node)
        for node, found in by_node.items()
        for number, machine in enumerate(found, start=1)
    ]
