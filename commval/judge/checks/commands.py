"""Commands: how each ended, and what the tools in its output found, judged as any run is."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from commval.catalogue.plan import Plan, WorkloadPlan
from commval.evidence.model import CommandResult, Evidence, ToolOutput
from commval.judge.advice.next_steps import REPORT_A_BUG, pull
from commval.judge.model.candidate import SLOWNESS, CandidateFinding, CaseKey, blameless
from commval.judge.model.observation import Measured, Note, Observation, Untested
from commval.judge.model.run import GroupRun
from commval.judge.words import clipped
from commval.report.model import (
    Finding,
    FindingKind,
    GroupReport,
    Measurement,
    Scope,
    Suspect,
    Verdict,
)
from commval.units import format_size

_READ_THE_LOG = (
    "Read its output in the launcher's log, or with `commval run --verbose`. If it only needs "
    "longer, raise its timeout."
)
_OF_ITS_NODE = (FindingKind.DATA_CORRUPTION, FindingKind.LOW_BANDWIDTH)


@dataclass(frozen=True)
class JudgedOutput:
    index: int
    output: ToolOutput
    report: GroupReport


def judge_outputs(
    run: GroupRun, judge: Callable[[Plan, Evidence], GroupReport]
) -> list[JudgedOutput]:
    bounds = {"baselines": run.plan.baselines, "require_baseline": run.plan.require_baseline}
    return [
        JudgedOutput(entry.index, each, judge(each.plan.model_copy(update=bounds), each.evidence))
        for entry in run.evidence.workloads
        if entry.command and not run.plan.imported
        for each in entry.command.outputs
    ]


def check_commands(run: GroupRun, judged: list[JudgedOutput]) -> Iterator[Observation]:
    for workload in run.plan.workloads:
        if workload.command:
            own = [each for each in judged if each.index == workload.index]
            yield from _Command(run, workload, workload.command.name, own).check()


class _Command:
    def __init__(
        self, run: GroupRun, workload: WorkloadPlan, name: str, judged: list[JudgedOutput]
    ) -> None:
        self._run, self._workload, self._judged = run, workload, judged
        self._title = f"The command {name}"
        self._name = name
        self._key: CaseKey = workload.index, None
        entries = (each for each in run.evidence.workloads if each.index == workload.index)
        self._results = [entry.command for entry in entries if entry.command]

    def check(self) -> Iterator[Observation]:
        if not self._results:
            yield Untested(self._key, "it did not run")
            if not self._run.interrupted:
                yield self._gap("reported nothing", f"Run again. {REPORT_A_BUG}")
            return
        findings = list(self._findings())
        yield from findings
        yield from self._measurements()
        for each in self._judged:
            yield from (
                Note(f"{self._name}: {n}") for n in (*each.report.notes, *each.output.notes)
            )
        # A tool exits with an error when it finds one.
        explained = any(each.kind is not FindingKind.NOT_TESTED for each in findings)
        for result in self._results:
            yield from self._ending(result, explained=explained)

    def _gap(self, what: str, next_step: str) -> CandidateFinding:
        return blameless(FindingKind.NOT_TESTED, f"{self._title} {what}.", next_step, self._key)

    def _ending(self, result: CommandResult, *, explained: bool) -> Iterator[Observation]:
        tables = [each.plan for each in result.outputs if each.plan.workloads]
        if result.failure:
            if not explained:
                message = f"{self._title} {result.failure}."
                crash = blameless(FindingKind.CRASH, message, _READ_THE_LOG, self._key)
                crash.finding.log_excerpt = result.log_excerpt and clipped(result.log_excerpt)
                yield crash
            return
        if not (tables or result.status_of):
            yield Note(
                f"{self._title} printed no results that commval knows, so only its exit status "
                "was judged. That proves nothing about the hardware."
            )
        elif result.output_cut:
            yield self._gap("printed more than is read", "Have it print less, as of NCCL's log.")
        elif self._run.roster.nodes - {*result.status_of, *(n for t in tables for n in t.nodes)}:
            yield self._gap("printed no results for some nodes", _READ_THE_LOG)
        used = [each for plan in tables for work in plan.workloads for each in work.thresholds]
        for threshold in self._workload.thresholds:
            if threshold not in used:
                what = " ".join(filter(None, [threshold.collective, format_size(threshold.size)]))
                next_step = "Run that size, or take the threshold out of the spec."
                yield self._gap(f"has a threshold for {what}, which it did not run", next_step)

    def _case(self, report: GroupReport, name: str) -> CaseKey:
        on_one_of_many = len(report.nodes) == 1 < len(self._run.plan.nodes)
        return self._workload.index, f"{report.nodes[0]}: {name}" if on_one_of_many else name

    def _measurements(self) -> Iterator[Measured]:
        rounds: dict[CaseKey, list[Measurement]] = defaultdict(list)
        for report in (each.report for each in self._judged):
            for shown in (m for workload in report.workloads for m in workload.measurements):
                rounds[self._case(report, shown.case)].append(shown)
        for key, seen in rounds.items():
            worst = max(seen, key=lambda m: (m.verdict.severity, -(m.bus_bandwidth_gbps or 0)))
            # No headline: commands differ in ways that no metric's labels or baseline could tell.
            yield Measured(key, worst.model_copy(update={"case": key[1], "headline": False}))
        if not rounds and any(result.status_of for result in self._results):
            key = self._workload.index, "status report"
            yield Measured(key, Measurement(case=key[1], verdict=Verdict.PASSED))

    def _findings(self) -> Iterator[CandidateFinding]:
        failed = {
            n for e in self._judged if e.report.verdict is Verdict.FAILED for n in e.report.nodes
        }
        only_a_few = len(failed) <= len(self._run.plan.nodes) / 2
        for judged in self._judged:
            report = judged.report
            shown = [m for workload in report.workloads for m in workload.measurements]
            for original in report.findings:
                found = self._placed(original, judged, name_its_node=only_a_few)
                cases = {
                    self._case(report, each.case)
                    for each in shown
                    if each.verdict is found.kind.verdict
                }
                if not shown:
                    cases = {(self._workload.index, "status report")}
                # Nodes that are slow alike differ in their figures, and are one finding still.
                topic = self._name if found.kind in SLOWNESS else original.message
                yield CandidateFinding(found, {self._key, *cases}, topic=topic)

    def _placed(self, original: Finding, judged: JudgedOutput, *, name_its_node: bool) -> Finding:
        """In this group's terms. Nothing outside it can be a suspect."""
        roster, report = self._run.roster, judged.report
        found = original.model_copy(update={"workloads": []})
        ran_alone = bool(report.workloads) and len(report.nodes) == 1 < len(roster.nodes)
        where = f" on {report.nodes[0]}" if ran_alone and found.kind in _OF_ITS_NODE else ""
        found.message = f"{self._name}{where}: {found.message}"
        inside = [each for each in original.suspects if each.node in roster.nodes]
        found.suspects = [self._suspect(each, judged) for each in inside]
        for theirs, ours in zip(inside, found.suspects, strict=True):
            found.message = found.message.replace(str(theirs), str(ours))
        if not found.suspects:
            found.scope = Scope.GROUP
        elif found.scope is Scope.GPU and any(each.gpu is None for each in found.suspects):
            found.scope = Scope.NODE
        if where and name_its_node and not found.suspects:
            blame = roster.node(report.nodes[0])
            found.scope, found.suspects = blame.scope, list(blame.suspects)
            found.next_step = pull(blame)
        return found

    def _suspect(self, suspect: Suspect, judged: JudgedOutput) -> Suspect:
        """A tool may number the GPUs in another order, but their addresses are the same."""
        roster = self._run.roster
        gpu = next((each.gpu for each in judged.report.ranks if each.rank == suspect.rank), None)
        if (rank := roster.at_address(suspect.node, gpu.pci_address if gpu else None)) is not None:
            return roster.suspect(rank)
        if suspect.gpu is None or not judged.output.gpus_numbered:
            return Suspect(node=suspect.node)
        return roster.gpu(suspect.node, suspect.gpu)
