"""From a launcher's log, or the lack of one, to a stored report."""

import atexit
from datetime import datetime, timedelta

from commval.judge import untested_group
from commval.report.model import Finding, GroupReport, Verdict
from commval.units import MIB
from commval_operator import names
from commval_operator.actions import Compare, GiveUp, Judge
from commval_operator.assessment import Assessment, assess_against_peers, assess_log
from commval_operator.client import ApiError, Client
from commval_operator.fleet import read_nodes
from commval_operator.helper import Helper
from commval_operator.policy.losses import lost_nodes
from commval_operator.policy.records import counts
from commval_operator.settings import Settings
from commval_operator.storage import GroupStore
from commval_operator.stored import Result
from commval_operator.summary import compared_without_report, summarise
from commval_operator.wording import setup_error
from commval_operator.world import Group, Validation

_LOG_BYTES = 12 * MIB
"""Logs rotate at 10 MiB."""
_COMPARE_PATIENCE = timedelta(seconds=60)
_HELPER = Helper()
"""One for all validations, as unpacked evidence is the operator's largest use of memory."""
atexit.register(_HELPER.close)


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
        plan, run = self._store.packed_plan(), self._group.run
        assert run is not None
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
        judged = _HELPER.call(assess_log, plan, log, causes, run, self._now)
        if judged and judged.result.verdict is not Verdict.PASSED and (loss := self._lost_node()):
            judged = _HELPER.call(assess_log, plan, log, [loss], run, self._now)
        if judged is None:
            damaged = f"The plan in ConfigMap {self._group.object_name} cannot be read"
            return self.give_up(GiveUp((setup_error(damaged, "Run it again."),)))
        provisional = self._can_be_compared(judged.result)
        result = judged.result.model_copy(update={"provisional": provisional})
        return self._save(judged.packed_report, result)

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
        if not self._comparing_keeps_failing() and (judged := self._against_peers(old, action)):
            return self._save(judged.packed_report, judged.result)
        result = compared_without_report(old, action.peers)
        if result.findings != old.findings:
            return self._save(None, result)
        self._store.save_result(result)
        return result

    def _against_peers(self, old: Result, action: Compare) -> Assessment | None:
        report, run = self._store.packed_report(), self._group.run
        return _HELPER.call(assess_against_peers, report, old, run, action.peers, action.vouched)

    def _comparing_keeps_failing(self) -> bool:
        """By a fault of our own, which waiting for the API server will not mend."""
        setback = self._group.setback
        if setback is None or setback.action is not Compare or setback.code is not None:
            return False
        return setback.lasted(self._now) > _COMPARE_PATIENCE

    def _can_be_compared(self, result: Result) -> bool:
        roster = self._validation.roster
        has_figures = result.speed is not None and any(result.speed.figures())
        return has_figures and roster is not None and len(roster.groups) > 1

    def _lost_node(self) -> Finding | None:
        """It is the cause behind lost pods and logs, and must not be blamed for a hang."""
        nodes = self._group.run.nodes if self._group.run else []
        return lost_nodes(nodes, read_nodes(self._client, nodes))

    def _save(self, report: GroupReport | str | None, result: Result) -> Result:
        conclusive = result.verdict is Verdict.FAILED or result.thorough
        result = result.model_copy(
            update={"settled": not (conclusive and counts(result, self._settings))}
        )
        self._store.save_result(result, report)
        return result
