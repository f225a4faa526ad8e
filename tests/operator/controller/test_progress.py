"""A running group's progress reaches the status, at a rate that the fleet's size does not raise."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from commval_operator.controller.progress_reader import ProgressReader
from commval_operator.kube.client import ApiError
from commval_operator.model import actions as do
from commval_operator.model.snapshot import Children, Job
from commval_operator.policy.reconcile import reconcile
from tests.operator.builders import NOW, after, launcher, rack, run, snapshot, validation, worker


def saying(workload):
    said = {"workload": workload, "findings": [{"kind": "Hang", "suspects": [{"node": "a"}]}]}
    return lambda *_: f"[progress] {json.dumps(said)}\n".encode()


def no_log(*_):
    raise ApiError(0, "timed out")


class Running:
    """Groups whose launchers run. A pass is made after each read, as a busy operator might."""

    def __init__(self, count):
        self._client, self._sweeps, self.pauses = SimpleNamespace(), 0, []
        self.restart()
        fleet, groups = validation(rack("n", count), target={"groupBy": "node"}), {}
        state = run(launched=True, running_since=NOW, workers={"a": "uid-a", "b": "uid-b"})
        for name, group in fleet.groups.items():
            pods = (replace(launcher(), uid=name), worker("a"), worker("b"))
            groups[name] = replace(group, run=state, children=Children(NOW, Job(), pods=pods))
        self.validation, self._actions = replace(fleet, groups=groups), []
        self._decide()

    def restart(self):
        self._reader = ProgressReader(self._client, self._decide, self._pause)

    def _pause(self, seconds):
        self.pauses.append(seconds)
        if len(self.pauses) % 50 == 1:
            self._decide()

    def _decide(self):
        decision = reconcile(snapshot([], self._reader.added_to(self.validation), fleet=None))
        assert decision.errors == []
        for action in (action for step in decision.steps for action in step.actions):
            self._actions.append(type(action))
            self.validation = replace(self.validation, status=action.status)

    def sweep(self, log_tail):
        """Returns all that the operator did meanwhile."""
        self._client.log_tail, self._actions, self._sweeps = log_tail, [], self._sweeps + 1
        self._reader.start(snapshot([], self.validation, now=after(60 * self._sweeps)))
        self._reader.sweeper.join()
        self._decide()
        return self._actions

    @property
    def messages(self):
        return {group.message for group in self.validation.status.groups}


def test_300_groups_that_all_move_make_one_write_and_none_while_they_do_not():
    fleet = Running(300)
    assert fleet.sweep(saying("allreduce")) == [do.WriteStatus]
    assert sum(fleet.pauses) == pytest.approx(60)
    assert fleet.messages == {"allreduce. So far: Hang in a"}
    assert (fleet.validation.status.findings, fleet.validation.status.suspects) == ([], None)
    assert fleet.sweep(saying("allreduce")) == fleet.sweep(no_log) == []
    fleet.restart()
    assert fleet.sweep(saying("allreduce")) == []
    assert fleet.sweep(saying("tp-cycle")) == [do.WriteStatus]


@pytest.mark.parametrize("log_tail", [lambda *_: b"[commval] allreduce: 3 cases\n", no_log])
def test_a_launcher_that_says_nothing_runs_on(log_tail):
    quiet = Running(1)
    assert quiet.sweep(log_tail) == []
    (group,) = quiet.validation.status.groups
    assert (group.phase, group.message, group.progress) == ("Running", None, None)


def test_a_crd_that_drops_the_field_is_not_written_to_again_and_again():
    group = Running(1)
    group.sweep(saying("allreduce"))
    (shown,) = group.validation.status.groups
    assert shown.progress.workload == "allreduce"
    shown.progress = None
    assert group.sweep(saying("allreduce")) == []
