"""Gives a group its result: reads the launcher's log or a stored report, and stores the verdict."""

import logging
import threading
from dataclasses import dataclass
from datetime import datetime

from commval.catalogue.plan import Plan
from commval.evidence.model import Evidence, Fault
from commval.evidence.readings import joined_readings, unread
from commval.judge import untested_group
from commval.report.model import Finding, GroupReport, Verdict
from commval.units import MIB
from commval_operator.kube.client import ApiError, Client
from commval_operator.kube.fleet import read_nodes
from commval_operator.kube.storage import GroupStore
from commval_operator.model import names
from commval_operator.model.actions import Abort, Compare, Judge
from commval_operator.model.holds import Machine
from commval_operator.model.snapshot import Group, Validation
from commval_operator.model.stored import Result, Run
from commval_operator.model.wording import setup_error
from commval_operator.policy.results.assessment import broke_off, evidence_in, judge_input
from commval_operator.policy.results.comparison import (
    after_comparison,
    awaits_comparison,
    not_compared,
)
from commval_operator.policy.results.coverage import (
    MOST_NODES_TRACKED,
    coverage_of,
    coverage_of_reading,
)
from commval_operator.policy.results.summary import summarise
from commval_operator.policy.results.thinning import packed_evidence, without_detail
from commval_operator.policy.runs.losses import lost_nodes
from commval_operator.settings import Settings

_log = logging.getLogger(__name__)
_LOG_BYTES = 12 * MIB
"""Logs rotate at 10 MiB."""
_UNPACKING = threading.Lock()
"""Unpacked evidence is the operator's largest use of memory, and Python judges on one core."""


@dataclass(frozen=True)
class Judging:
    client: Client
    store: GroupStore
    validation: Validation
    group: Group
    settings: Settings
    now: datetime

    def judge(self, action: Judge) -> Result:
        run = self.group.run
        assert run is not None
        try:
            plan = self.store.plan()
        except ValueError:
            damaged = f"The plan in ConfigMap {self.group.object_name} cannot be read"
            return self.abort(Abort((setup_error(damaged, "Run it again."),)))
        if plan.is_passive:
            return self._judge_readings(action, plan, run)
        causes, log = list(action.findings), None
        try:
            log = self._log(action.launcher, names.LAUNCHER)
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
            evidence = Evidence() if log is None else evidence_in(log, plan, self.validation.spec)
        if (causes or broke_off(evidence)) and (loss := self._lost_node()):
            causes = [loss]
        with _UNPACKING:
            given = judge_input(plan, evidence, causes, run)
            report = given.judge()
            result = summarise(report, run, self.now)
            provisional = awaits_comparison(result, self.validation)
            result = result.model_copy(update={"provisional": provisional})
            kept = "" if result.is_final_pass else packed_evidence(given, report)
        suspects, any_size = self._suspects(report, run), self.settings.trust_rehearsals
        coverage = coverage_of(plan, report, self.validation, run, suspects, any_size=any_size)
        if launcher := self.group.children.launcher:
            coverage = coverage.model_copy(update={"ended_at": launcher.ended_at})
        return self._save(result.model_copy(update={"coverage": coverage}), report, kept)

    def _judge_readings(self, action: Judge, plan: Plan, run: Run) -> Result:
        outputs: dict[str, bytes | Fault] = {}
        for node, source in action.readers.items():
            try:
                outputs[node] = (
                    self._log(source, names.READER) if isinstance(source, str) else source
                )
            except ApiError as error:
                if not action.last_try and error.code != 404:
                    raise
                outputs[node] = unread(
                    f"The reader's log cannot be read: {error}",
                    "Check that the API server reaches the node's kubelet, and read it again.",
                )
        with _UNPACKING:
            given = judge_input(plan, joined_readings(outputs), [], run)
            report = given.judge()
            result = summarise(report, run, self.now)
            # A schedule may read a fleet every few minutes, and etcd keeps every version.
            is_routine = self.validation.is_unattended
            kept = "" if is_routine or result.is_final_pass else packed_evidence(given, report)
        # A kubelet's clock may be off, and a runtime may say that a container ended in 1970.
        read_at = {
            pod.name: min(max(pod.ended_at or self.now, run.started_at), self.now)
            for pod in self.group.children.readers
        }
        times = {n: read_at[pod] for n, pod in action.readers.items() if isinstance(pod, str)}
        suspects = self._suspects(report, run)
        coverage = coverage_of_reading(report, self.validation, run, suspects, times)
        if is_routine:
            report = without_detail(report)
        return self._save(result.model_copy(update={"coverage": coverage}), report, kept)

    def _log(self, pod: str, container: str) -> bytes:
        return self.client.pod_log(self.validation.meta.namespace, pod, container, _LOG_BYTES)

    def abort(self, action: Abort) -> Result:
        run, name, backend = self.group.run, self.group.name, self.validation.spec.backend
        loss = self._lost_node() if run and run.running_since else None
        findings = [*([loss] if loss else action.findings), *(run.findings if run else [])]
        report = None
        result = Result(group=name, backend=backend, completed_at=self.now)
        if findings:
            report = untested_group(name, backend, run.nodes if run else [], findings)
            result = summarise(report, run, self.now)
        busy = action.busy_nodes or result.busy_nodes
        return self._save(result.model_copy(update={"busy_nodes": busy}), report)

    def compare(self, action: Compare) -> Result:
        old = self.group.result
        assert old is not None
        try:
            report = action.peers.judge(self.store.report())
        except ApiError:
            raise
        except Exception as error:
            # Whether it is damage or a fault of ours, another try would end the same way.
            _log.warning("cannot compare %s", self.group.object_name, exc_info=error)
            return self._save(not_compared(old, self.group.object_name), None)
        result = after_comparison(
            old, report, action.vouched, any_size=self.settings.trust_rehearsals
        )
        return self._save(result, report, self.store.evidence())

    def _suspects(self, report: GroupReport, run: Run) -> dict[str, Machine]:
        """The machines of the blamed nodes, but none that has taken such a name since the turn."""
        failures = (each for each in report.findings if each.kind.verdict is Verdict.FAILED)
        named = dict.fromkeys(suspect.node for each in failures for suspect in each.suspects)
        nodes = read_nodes(self.client, list(named)[:MOST_NODES_TRACKED])
        return {
            name: node.machine
            for name, node in nodes.items()
            if not node.machine.is_other_than(run.machines.get(name))
        }

    def _lost_node(self) -> Finding | None:
        """It is the cause behind lost pods and logs, and must not be blamed for a hang."""
        nodes = self.group.run.nodes if self.group.run else []
        return lost_nodes(nodes, read_nodes(self.client, nodes))

    def _save(self, result: Result, report: GroupReport | None, evidence: str = "") -> Result:
        has_effect = result.verdict is Verdict.FAILED or (result.nodes and not result.provisional)
        if has_effect and self.settings.counts(rehearsal=result.is_rehearsal):
            result = result.model_copy(update={"settled": False})
        else:
            result = result.as_settled()
        self.store.save_result(result, report, evidence)
        return result
