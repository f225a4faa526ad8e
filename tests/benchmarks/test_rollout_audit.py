"""Each check of the rollout benchmark fails on a history that breaks it, and on no other."""

from collections.abc import Callable

import pytest

from benchmarks import rollout_stage as sim
from benchmarks.rollout_audit import IDLE, RUN_MINUTES, Audit, Change, Check, Use
from lab.api import Object


class History:
    """A rollout that went well: `a` and `b` passed and are released, and `bad` failed."""

    def __init__(self) -> None:
        self.now = 0.0
        self.changes: list[Change] = []
        for name in ("a", "b", "bad"):
            self.node(name, taint="NoSchedule")
        self.now += 2
        self.run("first", "a", "b", "bad", minutes=3)
        self.run("second", "a", "b", minutes=3)
        self.now += 1
        self.node("a")
        self.node("b")

    def node(
        self, name: str, state: str = sim.DONE, taint: str = "", driver: str = sim.NEW_DRIVER
    ) -> None:
        truth = {sim.LOADED_DRIVER: driver, sim.BROKEN: "true" * (name == "bad")}
        metadata = {"name": name, "labels": {sim.STATE_LABEL: state}, "annotations": truth}
        taints = [{"key": "commval.dev/unvalidated", "effect": taint}] if taint else []
        self._add("Node", metadata, spec={"taints": taints})

    def pod(self, name: str, node: str = "", phase: str = "Running", **metadata: object) -> None:
        metadata = {"name": name, "uid": name, "namespace": sim.TENANTS} | metadata
        self._add("Pod", metadata, spec={"nodeName": node} if node else {}, status={"phase": phase})

    def ours(self, run: str, node: str, role: str = "worker", phase: str = "Running") -> None:
        labels = {"commval.dev/run": run, "commval.dev/role": role}
        self.pod(f"{run}-{role}-{node}", node, phase, namespace="commval", labels=labels)

    def run(self, name: str, *nodes: str, minutes: float = 0) -> None:
        for node in nodes:
            self.ours(name, node)
        self.now += minutes
        self.ours(name, nodes[0], "launcher", "Succeeded")
        for node in nodes:
            self.ours(name, node, phase="Failed")

    def restart(self, wait_seconds: float) -> None:
        self.pod("job", "a")
        self.node("a", taint="NoSchedule")
        self.pod("job", "a", "Failed")
        self.pod("again", phase="Pending", annotations={sim.REPLACES: "job"})
        self.now += wait_seconds / sim.seconds(1)
        self.node("a")

    def audit(self) -> Audit:
        return Audit(reversed(self.changes), 0, self.now)

    def _add(self, kind: str, metadata: Object, **parts: Object) -> None:
        item = {"metadata": metadata | {"resourceVersion": str(len(self.changes))}, **parts}
        self.changes.append(Change(self.now, kind, item))


Step = Callable[[History], None]
CASES: dict[str, tuple[Check | None, list[Step]]] = {
    "a short wait": (None, [lambda h: h.restart(1)]),
    "a long wait": (Check.RESTART, [lambda h: h.restart(3)]),
    "a taken tray": (Check.RESTART, [lambda h: h.restart(1), lambda h: h.run("r", "a", "b")]),
    "still held": (Check.RELEASED, [lambda h: h.node("a", taint="NoSchedule")]),
    "never tested": (Check.RELEASED, [lambda h: h.node("c")]),
    "broken and released": (Check.BROKEN, [lambda h: h.node("bad")]),
    "a job too soon": (
        Check.UNTESTED,
        [lambda h: h.node("c"), lambda h: h.pod("job", "c"), lambda h: h.run("r", "a", "c")],
    ),
    "deleted": (Check.EVICTED, [lambda h: h.pod("job", "a", deletionTimestamp="now")]),
    "driven off": (
        Check.EVICTED,
        [
            lambda h: h.pod("job", "a"),
            lambda h: h.node("a", taint="NoExecute"),
            lambda h: h.node("a"),
        ],
    ),
    "in the way": (
        Check.UPGRADE,
        [
            lambda h: h.ours("r", "a"),
            lambda h: h.node("a", "pod-deletion-required"),
            lambda h: h.ours("r", "a", phase="Failed"),
            lambda h: h.node("a"),
        ],
    ),
    "mixed": (
        Check.MIXED,
        [
            lambda h: h.node("a", driver=sim.OLD_DRIVER),
            lambda h: h.run("r", "a", "b"),
            lambda h: h.node("a"),
        ],
    ),
    "due": (
        Check.EARLY,
        [
            lambda h: h.node("a", sim.REQUIRED),
            lambda h: h.run("r", "a", "b"),
            lambda h: h.node("a"),
        ],
    ),
}


@pytest.mark.parametrize(("broken", "steps"), CASES.values(), ids=CASES)
def test_only_the_broken_check_fails(broken: Check | None, steps: list[Step]) -> None:
    history = History()
    for step in steps:
        step(history)
    failed = [check for check, breaches in history.audit().breaches.items() if breaches]
    assert failed == ([broken] if broken else [])


def test_idle_time_is_split_by_cause_and_a_needless_run_is_no_excuse() -> None:
    history = History()
    history.run("needless", "a", "b", minutes=3)
    audit = history.audit()
    idle = {use: audit.minutes[use] for use in IDLE if audit.minutes[use]}
    assert idle == {Use.WAITING: 3 * 2, Use.RUNNING: (3 + 2 + 2) * 3, Use.RELEASING: 2 * 1}
    assert audit.minutes[Use.BROKEN] == 3 + 1 + 3
    assert audit.least_minutes == pytest.approx((3 + 2) * RUN_MINUTES)
