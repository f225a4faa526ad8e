"""Commands: how each ended, and what its output shows, as observations about its group."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from commval.catalogue.plan import WorkloadPlan
from commval.evidence.model import CommandResult, ToolOutput
from commval.judge.checks.speed import sized
from commval.judge.examination import Examination, examine
from commval.judge.model.fact import CaseKey, Fact, Role, fact
from commval.judge.model.observation import Measured, Note, Observation, Untested
from commval.judge.model.run import GroupRun, Origin
from commval.report.model import FindingKind, Measurement, Verdict

_OF_ITS_NODE = (FindingKind.DATA_CORRUPTION, FindingKind.LOW_BANDWIDTH)
_STATUS = "status report"
_OF_THE_GROUP = ("baselines", "require_baseline", "switch_map", "part_of_clique")


class Command:
    def __init__(self, run: GroupRun, workload: WorkloadPlan) -> None:
        assert workload.command
        self._run, self._workload, self._name = run, workload, workload.command.name
        self._key: CaseKey = workload.index, None
        entries = (each for each in run.evidence.workloads if each.index == workload.index)
        self._results = [entry.command for entry in entries if entry.command]
        self.outputs = [self._examined(e) for result in self._results for e in result.outputs]

    def _examined(self, output: ToolOutput) -> Examination:
        given = {name: getattr(self._run.plan, name) for name in _OF_THE_GROUP}
        plan, models = output.plan.model_copy(update=given), self._run.roster.models
        run = GroupRun(plan, output.evidence, Origin.COMMAND, models_beside=models)
        return examine(run, map(Note, output.notes))

    def observations(self) -> Iterator[Observation]:
        if not self._results:
            yield Untested(self._key, "it did not run")
            if not self._run.interrupted:
                yield self._fact("command-silent")
            return
        facts = list(self._facts())
        yield from facts
        yield from self._measurements()
        yield from (Note(f"{self._name}: {note}") for each in self.outputs for note in each.notes)
        # A tool exits with an error when it finds one.
        explained = any(each.kind is not FindingKind.NOT_TESTED for each in facts)
        for result in self._results:
            if not result.failure:
                yield from self._gaps(result)
            elif not explained:
                said = {"failure": result.failure, "excerpt": result.log_excerpt}
                yield self._fact("command-failed", topic=self._name, **said)

    def _fact(self, problem: str, **values: object) -> Fact:
        return fact(problem, [self._key], command=self._name, **values)

    def _gaps(self, result: CommandResult) -> Iterator[Observation]:
        tables = [each.plan for each in result.outputs if each.plan.workloads]
        if result.output_cut:
            yield self._fact("command-cut")
        elif not (tables or result.status_of):
            if not any(each.causes for each in self.outputs):
                yield Note(
                    f"The command {self._name} printed no results that commval knows, so only its "
                    "exit status was judged. That proves nothing about the hardware."
                )
        elif self._run.roster.nodes - {*result.status_of, *(n for t in tables for n in t.nodes)}:
            yield self._fact("command-partial")
        used = [each for plan in tables for work in plan.workloads for each in work.thresholds]
        for threshold in (each for each in self._workload.thresholds if each not in used):
            yield self._fact("command-threshold-unused", bound=sized(threshold))

    def _lone_node(self, output: Examination) -> str | None:
        """The node that ran this output's test by itself, if it is one of several."""
        plan = output.run.plan
        return (
            plan.nodes[0]
            if plan.workloads and len(plan.nodes) == 1 < len(self._run.plan.nodes)
            else None
        )

    def _case(self, output: Examination, name: str) -> str:
        return f"{node}: {name}" if (node := self._lone_node(output)) else name

    def _measurements(self) -> Iterator[Measured]:
        rounds: dict[str, list[Measurement]] = defaultdict(list)
        for output in self.outputs:
            size = output.run.roster.size
            partial = size if size < self._run.plan.world_size else None
            for shown in output.measurements.values():
                spanned = shown.model_copy(update={"group_size": shown.group_size or partial})
                rounds[self._case(output, shown.case)].append(spanned)
        if not rounds and any(result.status_of for result in self._results):
            rounds[_STATUS] = [Measurement(case=_STATUS, verdict=Verdict.PASSED)]
        for name, seen in rounds.items():
            worst = min(seen, key=lambda each: each.bus_bandwidth_gbps or 0)
            # No headline: commands differ in ways that no metric's labels or baseline could tell.
            shown = worst.model_copy(update={"case": name, "headline": False})
            yield Measured((self._workload.index, name), shown)

    def _facts(self) -> Iterator[Fact]:
        failed = {
            n for e in self.outputs if any(f.fails for f in e.causes) for n in e.run.plan.nodes
        }
        only_a_few = len(failed) <= len(self._run.plan.nodes) / 2
        for output in self.outputs:
            for cause in output.causes:
                names = [self._case(output, name) for _, name in cause.cases if name]
                cases = [None, *(names if output.measurements else [_STATUS])]
                # Its output's other facts have been weighed against it, and no other's may be.
                found = replace(
                    cause.renamed(self._run.roster.as_known_here),
                    cases=frozenset((self._workload.index, name) for name in cases),
                    topic=(self._name, cause.topic),
                    role=Role.CAUSE if cause.role is Role.DOUBT else cause.role,
                    excuses=frozenset(),
                    alone_on=self._lone_node(output),
                )
                node = found.alone_on if cause.kind in _OF_ITS_NODE else None
                if node and only_a_few and not found.blame.parts:
                    found = replace(found, blame=self._run.roster.node(node)).remark("pull-it")
                where = f" on {node}" if node else ""
                yield self._inside(found).remark("from-command", command=self._name, where=where)

    def _inside(self, found: Fact) -> Fact:
        """Nothing outside the group can be a suspect."""
        parts = tuple(part for part in found.blame.parts if part.node in self._run.roster.nodes)
        return replace(found, blame=replace(found.blame, parts=parts))
