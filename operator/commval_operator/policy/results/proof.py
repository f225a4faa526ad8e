"""What a run tried and on which parts, which decides what its failure needs and its pass clears."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping

from commval.api.model import Backend, Profile, WorkloadType
from commval.api.spec import ValidationSpec
from commval.catalogue.plan import CommandPlan, Plan, build_plan
from commval.report.model import GroupReport, Verdict
from commval.units import MIB
from commval_operator.model.holds import Machine
from commval_operator.model.snapshot import Validation
from commval_operator.model.stored import Cases, GpuSighting, Proof, Run
from commval_operator.policy.results.summary import rank_bandwidths, traffic_in

MOST_NODES_TRACKED = 256
"""A larger group's GPUs and boot IDs would crowd its report out of the ConfigMap."""
_COMPARABLE_BYTES = 256 * MIB
_STRENGTH = {"profile", "workloads", "duration", "heat"}


def cases_of(plan: Plan) -> Cases:
    cases: Cases = defaultdict(dict)
    for workload in plan.workloads:
        if workload.command:
            cases[workload.type][_command_case(workload.command)] = 1
        for case in workload.cases:
            # No library alone fails hardware, so none is needed to clear it.
            if not (case.not_applicable or case.library):
                known = cases[workload.type]
                known[case.name] = max(case.iterations, known.get(case.name, 0))
    return dict(cases)


def _command_case(command: CommandPlan) -> str:
    """Under the same name, other arguments may be a weaker test."""
    return f"{command.name} #{_digest(json.dumps([command.launch, *command.arguments]))}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:10]


def left_out(needed: Mapping[str, int], ran: Mapping[str, int]) -> dict[str, int]:
    """The cases of one workload that did not run, or ran fewer times."""
    return {name: times for name, times in needed.items() if ran.get(name, -1) < times}


def standard_workloads(plan: Plan, cases: Cases) -> list[WorkloadType]:
    """Those of which `cases` holds every standard case, for a group of the plan's shape."""
    spec = ValidationSpec(profile=Profile.STANDARD, backend=plan.backend)
    shape = {"group", "nodes", "ranks_per_node", "one_clique"}
    standard = cases_of(build_plan(spec, **plan.model_dump(include=shape, by_alias=False)))
    return [w for w in WorkloadType if not left_out(standard.get(w, {}), cases.get(w, {}))]


def proof_of(
    plan: Plan, report: GroupReport, validation: Validation, run: Run, now: Mapping[str, Machine]
) -> Proof:
    """`now` has the suspects as they are now: one may have rebooted after the group's turn."""
    cases = cases_of(plan)
    commands = {
        each.command.name: _command_case(each.command) for each in plan.workloads if each.command
    }
    for workload in report.workloads:
        # An exit code of 0 with nothing recognised says nothing of the hardware.
        if workload.name in commands and not workload.measurements:
            del cases[workload.type][commands[workload.name]]
    measured = (
        (m.size_bytes, each.type, commands.get(each.name or "", m.case))
        for each in traffic_in(report)
        if not each.library
        for m in each.measurements
    )
    largest = max(measured, key=lambda each: each[0], default=None)
    strength = validation.spec.model_dump_json(include=_STRENGTH, exclude_defaults=True)
    machines = run.machines | dict(now)
    tracked = report.nodes if len(report.nodes) <= MOST_NODES_TRACKED else now
    gpus = _sightings(report, machines)
    return Proof(
        cases=cases,
        failed=failed_cases(report),
        largest={largest[1]: [largest[2]]} if largest else {},
        standard=standard_workloads(plan, cases),
        burn_in_seconds=plan.burn_in_seconds,
        spec_digest=_digest(strength),
        unattended=validation.is_unattended,
        gate=validation.gate,
        started_at=run.started_at,
        machines=machines,
        gpus={node: gpus[node] for node in tracked if node in gpus},
    )


def failed_cases(report: GroupReport) -> dict[WorkloadType, list[str]]:
    """Each workload's cases that did not pass, the largest first. One that hung has no figure.

    A command is one case as a whole, so it is left out, as libraries are.
    """
    failed: dict[WorkloadType, list[str]] = defaultdict(list)
    for workload in (each for each in report.workloads if not (each.name or each.library)):
        by_size = sorted(workload.measurements, key=lambda each: -each.size_bytes)
        failed[workload.type] += [each.case for each in workload.not_tested[:1]]
        failed[workload.type] += [m.case for m in by_size if m.verdict is not Verdict.PASSED]
    return {name: cases for name, cases in failed.items() if cases}


def _sightings(
    report: GroupReport, machines: Mapping[str, Machine]
) -> dict[str, list[GpuSighting]]:
    rehearsal = report.backend is Backend.CPU
    gbps = rank_bandwidths(report, smallest=0 if rehearsal else _COMPARABLE_BYTES)
    seen = defaultdict(list)
    for info in report.ranks:
        gpu, speed = info.gpu, gbps.get(info.rank)
        if gpu and gpu.uuid:
            seen[info.node].append(
                GpuSighting(id=gpu.uuid, serial=gpu.serial, gpu=gpu.index, gbps=speed)
            )
        elif rehearsal:
            host = machines.get(info.node, Machine()).system_uuid or info.node
            place = info.local_rank
            seen[info.node].append(GpuSighting(id=f"{host}/{place}", gpu=place, gbps=speed))
    return seen
