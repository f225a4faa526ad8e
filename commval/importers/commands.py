"""What a command's processes printed, as evidence under the names of the nodes that they ran on.

Unlike with a file, who printed each line is known. The tools themselves know only the pods' names.
"""

import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from commval.api.model import Launch
from commval.catalogue.plan import Plan, WorkloadPlan
from commval.evidence.model import CommandResult, Fault, FaultKind, ToolOutput
from commval.importers.groups import Group, gather
from commval.importers.input.source import Batch, read_batches
from commval.importers.judging import Expectations, plan_and_evidence
from commval.importers.placement import Placement
from commval.importers.reader import Contents, contents_of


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
    for job in jobs:
        contents = contents_of(_batches(job))
        contents.log = None  # Without a table, NCCL's log shows no test.
        if too_few := _drop_partial_runs(contents, len(job)):
            rest.failures.append(too_few)
        _name_nodes(contents, job)
        groups = gather(contents)
        left = Placement(contents, groups).rest
        tables += groups
        rest.failures += left.failures
        rest.xids += left.xids
        rest.machines += left.machines
        rest.remarks += left.remarks
        if contents.has_report:
            result.status_of += dict.fromkeys(each.node for each in job)
    has_news = rest.failures or rest.xids or rest.machines or rest.remarks
    for group in [*tables, rest] if has_news else tables:
        own_plan, evidence = plan_and_evidence(plan.group, group, expected, from_command=True)
        gpus = [gpu for machine in group.machines for gpu in machine.gpus.values()]
        result.outputs.append(
            ToolOutput(
                plan=own_plan,
                evidence=evidence,
                notes=list(dict.fromkeys(group.notes())),
                gpus_numbered=not group.by_rank_only and all(gpu.numbered for gpu in gpus),
            )
        )
    return result


def _batches(job: Sequence[Printed]) -> Iterator[Batch]:
    # The first process last: NCCL's log belongs to the table that follows it.
    for process in reversed(job):
        for batch in read_batches(io.BytesIO(f"\n{process.text}".encode(errors="replace"))):
            yield batch._replace(hosts=[process.node] * len(batch.lines))


def _drop_partial_runs(contents: Contents, processes: int) -> Fault | None:
    """Built without MPI, each process tests by itself, on GPUs that the others use too."""
    contents.apart = True
    runs = [*contents.sweeps, *contents.copy_runs]
    alone = any(0 < sweep.processes < processes for sweep in contents.sweeps)
    # nvbandwidth's JSON lists only the first host's GPUs, but its matrices have them all.
    gpus = [
        max([len(run.devices), *(len(t.cells) for t in run.tests)]) for run in contents.copy_runs
    ]
    gpus += [len(sweep.devices) for sweep in contents.sweeps if sweep.devices]
    repeated = len(contents.copy_runs) >= processes > 1
    if not runs or not (alone or repeated or any(0 < count < processes for count in gpus)):
        return None
    contents.sweeps, contents.copy_runs = [], []
    return Fault(
        kind=FaultKind.SETUP,
        message=f"The command's {processes} processes did not test together, as when a program is "
        "built without MPI.",
        next_step="Build it with the image's Open MPI, or give it launch: perNode.",
    )


def _name_nodes(contents: Contents, job: Sequence[Printed]) -> None:
    """A name that fits no one node is dropped, so that it can blame none."""
    nodes = {each.node for each in job}
    holders: dict[str, set[str]] = defaultdict(set)
    for each in job:
        for name in (each.hostname, each.hostname.partition(".")[0]):
            holders[name].add(each.node)
    names = {name: min(found) for name, found in holders.items() if len(found) == 1}
    names |= {node: node for node in nodes}

    def node_of(host: str | None) -> str | None:
        return min(nodes) if len(nodes) == 1 else names.get(host or "")

    for run in contents.copy_runs:
        if len(run.devices) < len(job) and run.devices:
            first, per_node = run.devices[0], len(job) // len(nodes)
            run.devices = [
                first._replace(rank=rank, gpu=rank % per_node, pci_address=None)
                for rank in range(len(job))
            ]
    for each_run in (*contents.sweeps, *contents.copy_runs):
        count = len(each_run.devices)
        each_run.names_shared = False
        each_run.devices = [
            device._replace(host=job[place * len(job) // count].node)
            for place, device in enumerate(sorted(each_run.devices))
        ]
    for failure in contents.failures:
        failure.nodes = sorted(set(filter(None, map(node_of, failure.nodes or [""]))))
    for xid in contents.xids:
        xid.node = node_of(xid.node)
    contents.machines = [machine for machine in contents.machines if machine.host in nodes]
