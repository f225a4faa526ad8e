"""The rules of a node's health, as an account of what a test did to trays and GPUs.

It imports nothing of the product. Times are ticks of one counter, and so only give an order.
"""

import itertools
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

LARGE_BYTES = 256 << 20


class Case(NamedTuple):
    name: str
    across_trays: bool


class Showing(NamedTuple):
    """When a case last failed, and the tray's boot as that was judged."""

    at: int
    boot: int


@dataclass
class Fault:
    place: int | None
    cases: dict[Case, Showing] = field(default_factory=dict)
    """Those that have yet to pass again."""
    again: bool = False
    took_out: bool = False
    holds_rack: bool = False

    def copy(self):
        return Fault(self.place, dict(self.cases), self.again, self.took_out)


@dataclass(eq=False)
class Gpu:
    id: str
    broken: bool = False
    fault: Fault | None = None
    """What it would bring to another tray."""
    cleared: bool = False
    seen_in: "Tray | None" = None
    seen_at: int = 0


SWITCH = Gpu("the switch")
"""Stands for the part that a rack's trays share. No run ever sees it in a tray."""


@dataclass(eq=False)
class Tray:
    """A machine, under whatever name."""

    name: str
    gpus: list[Gpu]
    boot: int = 0
    changed_at: int = 0
    """Its latest reboot or registration."""
    faults: dict[Gpu, Fault] = field(default_factory=dict)
    last_seen: dict[int, Gpu] = field(default_factory=dict)
    waived: set[Gpu] = field(default_factory=set)
    """Those whose failures go if they are next seen here."""
    failed_at: int = 0
    passed_at: int = 0
    """When its latest run began that was enough to make it fit."""
    held_by_hand: bool = False
    may_be_cordoned: bool = False
    waits_since: int = 0
    must_wait: bool = False
    may_wait: bool = False
    """For the gate. The two differ where it depends on what the operator saw first."""
    noticed_at: int | None = 0
    """When the operator first came to rest after its latest change."""
    gate_passed_at: int = 0
    must_be_held: bool = False
    may_be_held: bool = False
    """By the gate."""
    is_renamed: bool = False
    lifted_at: int = 0
    rack_failed_at: int = 0
    doubted_at: int = 0
    """The same, for a failure that the operator came to rest on, and that it had no part in."""
    driver: int = 1
    upgrading: bool = False
    """From when its upgrade is due."""

    @property
    def is_sound(self):
        return not self.faults and self.passed_at > self.failed_at

    @property
    def has_passed(self):
        return self.is_sound and self.passed_at > self.changed_at

    @property
    def is_taken_out(self):
        return any(fault.took_out for fault in self.faults.values())


@dataclass
class Run:
    began_at: int
    boots: dict[Tray, int]
    attended: bool
    for_gate: bool
    takes_out: bool
    ended_at: int = 0
    names: dict[str, Tray] = field(default_factory=dict)
    gpus: dict[Tray, list[Gpu]] = field(default_factory=dict)
    """Those that took part."""
    sizes: dict[str, int] = field(default_factory=dict)
    """By case, in bytes."""
    failed: list[str] = field(default_factory=list)
    culprits: dict[Tray, Gpu] = field(default_factory=dict)
    shows_switch: bool = False
    is_short: bool = False
    """Of trays that it asked for. It can then make the others fit, and no more."""
    judged: int = 0
    judged_boots: dict[Tray, int] = field(default_factory=dict)
    counted: set[tuple[Tray, bool]] = field(default_factory=set)

    @property
    def across_trays(self):
        return len(self.gpus) > 1

    def tried(self, case):
        return case.name in self.sizes and self.across_trays >= case.across_trays


class Oracle:
    def __init__(self, fitted, seen: Counter):
        self.trays = [Tray(name, [Gpu(each) for each in ids]) for name, ids in fitted.items()]
        self.triggers, self.seen = None, seen
        """The gate's, while there is one."""
        self.bad_switches = set()
        """The racks that have one."""
        self.tick = itertools.count(1).__next__

    def named(self, name):
        return next((tray for tray in self.trays if tray.name == name), None)

    def shared_faults(self, tray):
        """Those that stand against its rack-mates, and name none of them."""
        mates = (each for each in self.trays if each.name[0] == tray.name[0] and each is not tray)
        return [each.faults[SWITCH] for each in mates if SWITCH in each.faults]

    def suspected_since(self, tray):
        """When three rack-mates showed a fault, if it has not passed since."""
        faults = self.shared_faults(tray)
        at = max((each.at for fault in faults for each in fault.cases.values()), default=0)
        return at if len(faults) >= 3 and tray.passed_at < at else None

    # Changes and gates.

    def changed(self, tray, trigger, *, renamed=False):
        # What happens to it before the operator has seen its new name is part of that renaming.
        tray.is_renamed |= renamed
        tray.changed_at, tray.noticed_at = self.tick(), None
        tray.boot = tray.changed_at if trigger == "Reboot" else tray.boot
        if self.triggers is None:
            return
        # A gate knows its nodes by name, so a wait may be lost with the name.
        if trigger in self.triggers or renamed:
            shows = "Join" if tray.is_renamed else trigger
            tray.must_wait = tray.must_be_held = shows in self.triggers
            tray.waits_since = tray.changed_at
        if trigger in self.triggers or tray.may_wait or renamed:
            tray.may_wait = tray.may_be_held = True

    def gate_deleted(self):
        self.triggers = None
        for tray in self.trays:
            tray.must_wait = tray.may_wait = tray.must_be_held = tray.may_be_held = False

    def operator_rests(self):
        for tray in self.trays:
            tray.is_renamed = False
            tray.noticed_at = self.tick() if tray.noticed_at is None else tray.noticed_at
            if tray.is_sound and tray.gate_passed_at > tray.noticed_at:
                tray.may_wait = tray.may_be_held = False

    # A person's commands.

    def hold(self, tray):
        tray.held_by_hand = True

    def lift(self, tray, *, every=False):
        if every or not tray.held_by_hand:
            tray.must_be_held = False
            tray.may_be_held &= tray.noticed_at is None
        tray.held_by_hand, tray.lifted_at = False, self.tick()
        self.seen["stayed out when its hold was lifted"] += tray.is_taken_out

    def release(self, tray):
        fitted = set(tray.last_seen.values())
        tray.waived |= {each for each in tray.faults if each.seen_in is tray and each in fitted}
        self.seen["failure waived"] += bool(tray.faults)
        tray.faults, tray.may_be_cordoned = {}, False
        self.lift(tray, every=True)

    # Results.

    def count(self, run, tray, *, final, stays_out):
        """A result reaches a tray's record. A failure does so at once, and a pass when final."""
        if (tray, final) in run.counted:
            return
        is_first = (tray, False) not in run.counted
        run.counted.add((tray, final))
        took_out = tray.is_taken_out
        for place, gpu in enumerate(run.gpus[tray]):
            self._sight(gpu, tray, place, run)
        took_out |= tray.is_taken_out
        is_whole = len(run.gpus[tray]) == len(tray.gpus)
        if is_first and tray in run.culprits:
            self._fail(run.culprits[tray], tray, run)
            took_out |= stays_out
        elif run.shows_switch:
            took_out |= is_first and self._fail_with_rack(tray, run)
        elif final and not (run.culprits or run.is_short) and tray.faults:
            self.seen["a pass on some GPUs cleared nothing"] += not is_whole
            for gpu in list(tray.faults) if is_whole else ():
                self._pass(gpu, tray, run)
        for gpu, fault in tray.faults.items():
            fault.took_out = took_out
            if gpu.seen_in is tray and gpu.fault:
                gpu.fault.took_out = took_out
        tray.may_be_cordoned = bool(tray.faults or run.culprits or not run.attended or not final)
        tray.may_be_cordoned |= run.is_short
        is_large = max(run.sizes.values(), default=0) >= LARGE_BYTES
        if run.shows_switch:
            return
        if not (final and is_whole and is_large and run.across_trays):
            why = "small" if not is_large else "alone" if is_whole else "on some GPUs"
            self.seen[f"a pass {why} made no tray fit"] += final and not tray.has_passed
            return
        if not tray.faults and run.began_at > tray.failed_at:
            tray.passed_at = max(tray.passed_at, run.began_at)
        if run.for_gate and not (run.culprits or run.is_short):
            tray.gate_passed_at = run.began_at
        self._end_wait(tray)

    def _end_wait(self, tray):
        if tray.must_wait and tray.is_sound and tray.gate_passed_at > tray.waits_since:
            tray.must_wait = tray.must_be_held = False
            self.seen["passed its gate"] += 1

    def _sight(self, gpu, tray, place, run):
        if run.ended_at < gpu.seen_at:
            return
        if gpu in tray.waived and gpu.seen_in is tray:
            gpu.fault = None
        tray.waived -= {gpu, *{tray.last_seen.get(place)} - set(run.gpus[tray])}
        tray.last_seen[place] = gpu
        if gpu.fault and (gpu.seen_in is not tray or gpu not in tray.faults):
            self.seen["a failure moved" if gpu.seen_in is not tray else "a failure came back"] += 1
            own = tray.faults.setdefault(gpu, Fault(place))
            own.cases |= gpu.fault.cases
            own.again |= gpu.fault.again
            own.took_out |= gpu.fault.took_out
            tray.failed_at = max(tray.failed_at, *(each.at for each in own.cases.values()))
        gpu.seen_in, gpu.seen_at = tray, run.ended_at
        if own := tray.faults.get(gpu):
            own.place, gpu.fault = place, own.copy()

    def _fail(self, gpu, tray, run):
        self.seen["failed on, uncleared"] += gpu in tray.faults and not gpu.cleared
        self.seen["failed again after it was cleared"] += gpu.cleared
        fault = tray.faults.setdefault(gpu, Fault(run.gpus[tray].index(gpu)))
        showing = Showing(run.judged, run.judged_boots[tray])
        fault.cases |= {Case(name, run.across_trays): showing for name in run.failed}
        fault.again |= gpu.cleared
        gpu.fault, tray.failed_at = fault.copy(), max(tray.failed_at, run.judged)

    def _fail_with_rack(self, tray, run):
        """Returns whether that holds the rack."""
        fault = tray.faults.setdefault(SWITCH, Fault(None))
        fault.cases |= dict.fromkeys((Case(n, True) for n in run.sizes), Showing(run.judged, 0))
        fault.holds_rack |= run.takes_out or run.for_gate
        tray.failed_at = max(tray.failed_at, run.judged)
        for mate in (each for each in self.trays if each.name[0] == tray.name[0]):
            mate.rack_failed_at = max(mate.rack_failed_at, run.judged)
        self.seen["a gate found a rack's failure"] += run.for_gate
        return fault.holds_rack

    def _pass(self, gpu, tray, run):
        fault, swapped = tray.faults[gpu], gpu not in run.gpus[tray]
        for case, showing in list(fault.cases.items()):
            if not run.tried(case) or showing.at > run.began_at:
                self.seen["a weaker pass cleared nothing"] += 1
            elif fault.again and not swapped:
                self.seen["a pass did not clear a second failure"] += 1
            elif not (swapped or run.attended or run.boots[tray] != showing.boot):
                self.seen["an unattended pass cleared nothing"] += 1
            else:
                del fault.cases[case]
        if not swapped:
            gpu.fault = fault.copy() if fault.cases else None
            gpu.cleared |= not fault.cases
        if not fault.cases:
            del tray.faults[gpu]
            how = "a swap" if swapped else "a person's run" if run.attended else "a reboot"
            self.seen["a rack's failure cleared" if gpu is SWITCH else f"cleared after {how}"] += 1
