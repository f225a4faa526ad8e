"""Judges a rollout from the changes to its Nodes and Pods. It reads nothing of commval's status."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from benchmarks import rollout_stage as sim
from lab.api import Object

RESTART_GRACE_SECONDS = 2
"""Real ones, as this is the operator's own reaction."""
RUN_MINUTES = 2 * sim.POD_START + sim.RUN
"""The workers start, then the launcher, and then it runs."""
ENOUGH_TRAYS = 3
"""The fewest among which a slow path can be pinned on one."""
_RUN_LABEL, _ROLE_LABEL = "commval.dev/run", "commval.dev/role"


class Check(StrEnum):
    RELEASED = "every healthy tray is tested and released"
    BROKEN = "the broken tray is tested and never released"
    UNTESTED = "no job lands on an untested tray"
    EVICTED = "commval evicts no job's pod"
    RESTART = "commval keeps no restarting pod waiting"
    UPGRADE = "no commval pod fails or delays an upgrade"
    MIXED = "no run mixes drivers"
    EARLY = "no run starts on a tray that is upgrading or due to"


class Use(StrEnum):
    JOB = "under jobs"
    CORDONED = "cordoned"
    FREE = "free"
    BROKEN = "the broken tray, after its verdict"
    ALONE = "held, while no other tray of its rack has the new driver"
    WAITING = "held, waiting for the window, peers or another try"
    RESERVED = "reserved as a peer, waiting for the run"
    RUNNING = "in a run"
    RELEASING = "being released after a run"


IDLE = (Use.ALONE, Use.WAITING, Use.RESERVED, Use.RUNNING, Use.RELEASING)


class Change(NamedTuple):
    at: float
    kind: str
    item: Object
    gone: bool = False


@dataclass
class _Tray:
    rack: str = ""
    state: str = ""
    driver: str = ""
    cordoned: bool = False
    tainted: bool = False
    broken: bool = False
    tested: bool = False
    """Since its upgrade it has passed a run, or if it is broken, failed one."""
    just_ran: bool = False
    jobs: set[str] = field(default_factory=set)
    workers: dict[str, str] = field(default_factory=dict)
    """Each worker's run."""
    use: Use | None = None

    @property
    def upgraded(self) -> bool:
        return self.driver == sim.NEW_DRIVER

    @property
    def fit(self) -> bool:
        return not self.upgraded or (self.tested and not self.broken)

    @property
    def upgrading(self) -> bool:
        return self.state not in (sim.REQUIRED, sim.DONE)


@dataclass
class Restart:
    tray: str
    replaced_at: float | None = None
    met_taint: bool = False
    waited_seconds: float = 0


class Audit:
    def __init__(self, changes: Iterable[Change], began: float, ended: float) -> None:
        """Time is counted from `began` to `ended`, and earlier changes only set the scene."""
        self.breaches: dict[Check, list[str]] = {check: [] for check in Check}
        self.minutes: dict[Use, float] = dict.fromkeys(Use, 0)
        self.least_minutes = 0.0
        self.restarts: list[Restart] = []
        self.runs: Counter[str] = Counter()
        """How many ended in each way."""
        self.timeline: list[str] = []
        self._began = self._now = began
        self._trays: dict[str, _Tray] = defaultdict(_Tray)
        self._members: dict[str, dict[str, str]] = defaultdict(dict)
        """Each run's trays, with the driver that its worker found there."""
        self._bound: set[str] = set()
        self._finished: set[str] = set()
        self._owed: dict[str, Restart] = {}
        """By the failed pod, for as long as its job has a claim on the tray."""
        # Two watches may overtake each other, but one etcd numbers all changes in order.
        for change in sorted(changes, key=lambda c: int(c.item["metadata"]["resourceVersion"])):
            self._advance(min(change.at, ended))
            if change.kind == "Node":
                self._on_node(change.item)
            elif change.item["metadata"]["namespace"] == sim.TENANTS:
                self._on_job_pod(change.item, change.gone)
            elif "nodeName" in change.item["spec"]:
                self._on_commval_pod(change.item, change.gone)
        self._advance(ended)
        self._conclude()

    def _breach(self, check: Check, what: str) -> None:
        if what not in self.breaches[check]:
            self.breaches[check].append(what)
            self._log(f"BREACH {what}")

    def _log(self, text: str) -> None:
        self.timeline.append(f"{self._now - self._began:7.2f} {text}")

    def _advance(self, to: float) -> None:
        """Counts the time up to the next change, and checks the state that held during it."""
        to = max(to, self._now)
        for name, tray in self._trays.items():
            use = self._use(tray)
            self.minutes[use] += to - self._now
            tray.just_ran &= use in IDLE
            if use is not tray.use:
                tray.use = use
                self._log(f"{name}: {use}")
            if tray.workers and tray.state == "pod-deletion-required":
                self._breach(Check.UPGRADE, f"a worker was in the way on {name}")
            if tray.broken and not (tray.tainted or tray.cordoned):
                self._breach(Check.BROKEN, f"{name} was open to jobs")
        for pod, restart in list(self._owed.items()):
            tray = self._trays[restart.tray]
            if tray.jobs or tray.upgrading:
                del self._owed[pod]
            elif tray.workers:
                self._breach(Check.RESTART, f"a worker took {restart.tray} from {pod}")
            elif tray.tainted and restart.replaced_at is not None:
                restart.waited_seconds = sim.seconds(to - restart.replaced_at)
                if restart.waited_seconds > RESTART_GRACE_SECONDS:
                    self._breach(Check.RESTART, f"a taint kept {pod}'s job off {restart.tray}")
        self._now = to

    def _use(self, tray: _Tray) -> Use:
        if tray.cordoned:
            return Use.CORDONED
        if tray.jobs:
            return Use.JOB
        if not (tray.tainted or tray.workers):
            return Use.FREE
        if any(run not in self._finished for run in tray.workers.values()):
            return Use.RUNNING
        if tray.tested and tray.broken:
            return Use.BROKEN
        if tray.tested:
            return Use.RELEASING if tray.just_ran else Use.RESERVED
        back = (t for t in self._trays.values() if t.upgraded and not t.upgrading)
        alone = tray.upgraded and not any(t.rack == tray.rack and t is not tray for t in back)
        return Use.ALONE if alone else Use.WAITING

    def _on_node(self, node: Object) -> None:
        name, taints = node["metadata"]["name"], sim.commval_taints(node)
        tray = self._trays[name]
        tray.rack, tray.state = sim.label(node, "rack"), sim.label(node, sim.STATE_LABEL)
        tray.driver = sim.annotation(node, sim.LOADED_DRIVER)
        tray.broken = bool(sim.annotation(node, sim.BROKEN))
        if tray.tainted != bool(taints):
            self._log(f"{name}: taints {[taint.get('value') for taint in taints]}")
        tray.cordoned, tray.tainted = node["spec"].get("unschedulable", False), bool(taints)
        if tray.state == sim.FAILED:
            self._breach(Check.UPGRADE, f"{name} is {sim.FAILED}")
        # The lab does not run the controller that would carry this out.
        if tray.jobs and any(taint["effect"] == "NoExecute" for taint in taints):
            self._breach(Check.EVICTED, f"{name} got a NoExecute taint under a job")

    def _on_job_pod(self, pod: Object, gone: bool) -> None:
        name, node = pod["metadata"]["name"], pod["spec"].get("nodeName")
        deleted = gone or "deletionTimestamp" in pod["metadata"]
        if deleted and not sim.annotation(pod, sim.DELETED_BY):
            self._breach(Check.EVICTED, f"{name} was deleted by neither its job nor the upgrade")
        if restart := self._owed.get(failed := sim.annotation(pod, sim.REPLACES)):
            if restart.replaced_at is None:
                restart.replaced_at = self._now
                restart.met_taint |= self._trays[restart.tray].tainted
            if node or deleted:
                del self._owed[failed]
        if not node:
            return
        tray = self._trays[node]
        if self._is_new(pod):
            tray.jobs.add(name)
            if not tray.fit:
                self._breach(Check.UNTESTED, f"{name} landed on {node}")
        if name in tray.jobs and (gone or not sim.is_live(pod)):
            tray.jobs.remove(name)
            self._log(f"{node}: {name} {'deleted' if deleted else pod['status']['phase']}")
            if pod["status"]["phase"] == "Failed" and not deleted and tray.fit:
                self._owed[name] = Restart(node, met_taint=tray.tainted)
                self.restarts.append(self._owed[name])

    def _on_commval_pod(self, pod: Object, gone: bool) -> None:
        name, node = pod["metadata"]["name"], pod["spec"]["nodeName"]
        run, tray = sim.label(pod, _RUN_LABEL), self._trays[node]
        if sim.label(pod, _ROLE_LABEL) == "launcher":
            if pod["status"]["phase"] == "Succeeded" and run not in self._finished:
                self._on_run_end(run)
            return
        if self._is_new(pod):
            tray.workers[name] = run
            self._members[run][node] = tray.driver
            if tray.state != sim.DONE:
                self._breach(Check.EARLY, f"{run} started on {node}, which was {tray.state}")
            if len(set(self._members[run].values())) > 1:
                self._breach(Check.MIXED, run)
        if gone or not sim.is_live(pod):
            tray.workers.pop(name, None)

    def _is_new(self, pod: Object) -> bool:
        """Whether this is the first sight of the pod on a node."""
        seen = pod["metadata"]["uid"] in self._bound
        self._bound.add(pod["metadata"]["uid"])
        return not seen

    def _on_run_end(self, run: str) -> None:
        self._finished.add(run)
        members = self._members[run]
        trays = [self._trays[name] for name in members]
        broken = [tray for tray in trays if tray.broken]
        conclusive = len(trays) > 1 and set(members.values()) == {sim.NEW_DRIVER}
        news = [tray for tray in broken or trays if conclusive and not tray.tested]
        if news:
            untested = sum(not tray.tested for tray in trays)
            self.least_minutes += RUN_MINUTES * min(len(trays), max(ENOUGH_TRAYS, untested))
        for tray in news:
            tray.tested = True
        for tray in trays:
            tray.just_ran = True
        outcome = "showed nothing new" if not news else "failed" if broken else "passed"
        self.runs[outcome] += 1
        self._log(f"{run} {outcome}: {' '.join(members)}")

    def _conclude(self) -> None:
        for name, tray in sorted(self._trays.items()):
            check = Check.BROKEN if tray.broken else Check.RELEASED
            if not tray.upgraded or tray.state != sim.DONE:
                self._breach(check, f"{name} is still {tray.state}")
            elif not tray.tested:
                self._breach(check, f"{name} is untested")
            elif not tray.broken and (tray.tainted or tray.cordoned or tray.workers):
                self._breach(check, f"{name} is still kept")
        if not any(tray.broken for tray in self._trays.values()):
            self._breach(Check.BROKEN, "the rollout did not reach it")
