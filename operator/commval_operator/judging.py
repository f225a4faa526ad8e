"""From a launcher's log, or the lack of one, to a stored report."""

import threading
from collections.abc import Sequence
from datetime import datetime

from commval.evidence import Evidence
from commval.framing import read_evidence
from commval.judge import judge_group, untested_group
from commval.plan import Plan
from commval.report import Finding, FindingKind, GroupReport, Verdict
from commval.units import MIB
from commval_operator import names
from commval_operator.actions import Compare, GiveUp, Judge
from commval_operator.client import ApiError, Client
from commval_operator.fleet import read_nodes
from commval_operator.policy.losses import lost_nodes
from commval_operator.policy.records import counts
from commval_operator.settings import Settings
from commval_operator.storage import GroupStore
from commval_operator.stored import Result
from commval_operator.summary import after_comparison, summarise
from commval_operator.wording import counted, setup_error
from commval_operator.world import Group, Validation

_LOG_BYTES = 12 * MIB
"""Logs rotate at 10 MiB."""
_UNPACKING = threading.Semaphore(2)
"""Unpacked evidence is the operator's largest use of memory."""


class Judging:
    def __init__(
        self,
        client: Client,
        store: GroupStore,
        validation: Validation,
        group: Group,
        settings: Settings,
        now: datetime,
    ) -> None:
        self._client, self._validation, self._group = client, validation, group
        self._store, self._settings, self._now = store, settings, now

    def judge(self, action: Judge) -> Result:
        run = self._group.run
        assert run is not None
        try:
            plan = self._store.plan()
        except ValueError:
            damaged = f"The plan in ConfigMap {self._group.object_name} cannot be read"
            return self.give_up(GiveUp((setup_error(damaged, "Run it again."),)))
        causes, log = list(action.findings), None
        try:
            namespace = self._validation.meta.namespace
            log = self._client.pod_log(namespace, action.launcher, names.LAUNCHER, _LOG_BYTES)
        except ApiError as error:
            if not action.last_try and error.code != 404:
                raise
            causes = causes or [
                setup_error(
                    f"The launcher's log cannot be read: {error}",
                    "Check that the API server reaches the launcher's kubelet, and run it again.",
                )
            ]
        with _UNPACKING:
            evidence = Evidence() if log is None else read_evidence(log)
            report = self._judged(plan, evidence, causes)
            if report.verdict is not Verdict.PASSED and (loss := self._lost_node()):
                report = self._judged(plan, evidence, [loss])
            result = summarise(report, run, self._now)
            provisional = self._can_be_compared(result)
            return self._save(report, result.model_copy(update={"provisional": provisional}))

    def give_up(self, action: GiveUp) -> Result:
        run, backend = self._group.run, self._validation.spec.backend
        loss = self._lost_node() if run and run.running_since else None
        findings = [*([loss] if loss else action.findings), *(run.findings if run else [])]
        if not findings:
            skipped = Result(
                group=self._group.name,
                backend=backend,
                completed_at=self._now,
                busy_nodes=action.busy_nodes,
                settled=True,
            )
            self._store.save_result(skipped)
            return skipped
        report = untested_group(self._group.name, backend, run.nodes if run else [], findings)
        result = summarise(report, run, self._now)
        busy = action.busy_nodes or result.busy_nodes
        return self._save(report, result.model_copy(update={"busy_nodes": busy}))

    def compare(self, action: Compare) -> Result:
        old = self._group.result
        assert old is not None
        try:
            report = action.peers.judge(self._store.report())
        except ValueError:
            self._store.save_result(old.model_copy(update={"compared": True}))
            return old
        return self._save(report, after_comparison(old, report, action.vouched))

    def _can_be_compared(self, result: Result) -> bool:
        roster = self._validation.roster
        has_figures = result.speed is not None and any(result.speed.figures())
        return has_figures and roster is not None and len(roster.groups) > 1

    def _lost_node(self) -> Finding | None:
        """It is the cause behind lost pods and logs, and must not be blamed for a hang."""
        nodes = self._group.run.nodes if self._group.run else []
        return lost_nodes(nodes, read_nodes(self._client, nodes))

    def _judged(self, plan: Plan, evidence: Evidence, causes: Sequence[Finding]) -> GroupReport:
        run = self._group.run
        assert run is not None
        report = judge_group(plan, evidence, findings=[*causes, *run.findings])
        if causes:
            # That the log is cut off is only the consequence.
            echoes = [fault.message for fault in evidence.faults[-1:] if not evidence.complete]
            report.findings = _without_echoes(report.findings, echoes)
        if run.spares_gpus:
            report.notes.append(
                f"Only {counted(run.ranks_per_node, 'GPU')} of each node ran, and some nodes have "
                "more, so a pass clears no earlier failure."
            )
        if run.busy_nodes:
            report.notes.append(f"Not tested, as in use: {counted(run.busy_nodes, 'node')}.")
        return report

    def _save(self, report: GroupReport, result: Result) -> Result:
        conclusive = result.verdict is Verdict.FAILED or result.thorough
        result = result.model_copy(
            update={"settled": not (conclusive and counts(result, self._settings))}
        )
        self._store.save_result(result, report)
        return result


def _without_echoes(findings: list[Finding], echoes: list[str]) -> list[Finding]:
    kept = [
        finding
        for finding in findings
        if finding.kind is not FindingKind.SETUP_ERROR
        or not any(echo in finding.message for echo in echoes)
    ]
    excerpts = [finding.log_excerpt for finding in findings if finding not in kept]
    for finding in kept:
        if finding.kind is FindingKind.SETUP_ERROR and excerpts:
            finding.log_excerpt = finding.log_excerpt or excerpts[0]
    return kept
