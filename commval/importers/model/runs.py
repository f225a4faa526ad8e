"""What a file held, before it is put into commval's terms. Text and JSON both end up here."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from commval import limits
from commval.api.model import Collective, Direction, Engine
from commval.errors import InputError
from commval.evidence.nccl_log import NcclLog

SEPARATE_REPEATS = 8
"""Further repeats of one sweep are folded into the last that is kept."""
MOST = {
    "runs": limits.GROUPS,
    "results": limits.WORKLOADS * limits.CASES_PER_WORKLOAD,
    "listed GPUs": 65_536,
    "matrix cells": 1_500_000,
    "distinct NCCL log entries": 65_536,
}


class Device(NamedTuple):
    rank: int
    host: str
    gpu: int
    name: str
    pci_address: str | None = None


class RowKey(NamedTuple):
    size: int
    dtype: str
    operation: str
    """`none` where the collective reduces nothing."""
    root: int


class Timing(NamedTuple):
    """One half of a row: out of place or in place."""

    time_us: float | None
    algorithm_gbps: float | None
    bus_gbps: float | None
    wrong: int | None
    """None where the results were not checked."""


@dataclass
class Row:
    timing: Timing
    """Out of place where there is a choice, as published figures are."""
    wrong: int
    checked: bool
    in_place_checked: bool
    cycles: int = 1

    def add_cycle(self, other: "Row") -> None:
        """nccl-tests averages over iterations, so `-N` cycles are averaged too."""

        def mean(old: float | None, new: float | None) -> float | None:
            if old is None or new is None:
                return None
            return old + (new - old) / (self.cycles + 1)

        old, new = self.timing, other.timing
        self.timing = Timing(
            mean(old.time_us, new.time_us),
            mean(old.algorithm_gbps, new.algorithm_gbps),
            mean(old.bus_gbps, new.bus_gbps),
            old.wrong,
        )
        self._add_checks(other)

    def keep_worse(self, other: "Row") -> None:
        if (other.timing.time_us or 0) > (self.timing.time_us or 0):
            self.timing = other.timing
        self._add_checks(other)

    def _add_checks(self, other: "Row") -> None:
        self.cycles += other.cycles
        self.wrong += other.wrong
        self.checked &= other.checked


@dataclass
class ToolRun:
    devices: list[Device] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    ended: bool = False
    damage: str | None = None
    """The first thing that could not be read. Such a run never passes."""
    names_shared: bool = False
    """Whether hosts shared a name, and so go by names of ours."""


@dataclass
class Sweep(ToolRun):
    """One run of an nccl-tests program."""

    program: str | None = None
    """As in `all_reduce`."""
    collective: Collective | None = None
    rows: dict[RowKey, Row] = field(default_factory=dict)
    processes: int = 0
    """0 if unknown."""
    split_size: int | None = None
    """Ranks in each communicator under NCCL_TESTS_SPLIT."""
    graph: bool = False
    cpu_time: bool = False
    unusual: bool = False
    """Whether options or the environment make its speed unlike a default run's."""
    out_of_bounds: int = 0
    missed_own_minimum: bool = False
    gpus_per_thread: int = 0
    """0 if unknown."""
    own_kernels: bool = False
    """With -D, nccl-tests' own kernels move the data."""
    tests_version: tuple[int, ...] = ()
    launch: int = 0
    """Which of the file's mpirun or srun commands stands above it, from 1."""
    overlapped: bool = False
    """Whether its lines are mixed with those of another run."""
    beside_other_hosts: bool = False
    """Whether the file holds the same test of other hosts, each by itself."""
    repeats: int = 1
    log: NcclLog = field(default_factory=NcclLog)
    settings: dict[str, str] = field(default_factory=dict)
    """The NCCL variables that the file shows to be set, of those that a report may show."""

    def add_row(self, key: RowKey, out_of_place: Timing | None, in_place: Timing | None) -> None:
        halves = [half for half in (out_of_place, in_place) if half]
        row = Row(
            halves[0],
            wrong=sum(half.wrong or 0 for half in halves),
            checked=any(half.wrong is not None for half in halves),
            in_place_checked=in_place is not None and in_place.wrong is not None,
        )
        if key in self.rows:
            self.rows[key].add_cycle(row)
        else:
            self.rows[key] = row
            check_limit("results", len(self.rows))

    def absorb(self, repeat: "Sweep") -> None:
        for key, row in repeat.rows.items():
            if key in self.rows:
                self.rows[key].keep_worse(row)
            else:
                self.rows[key] = row
        self.repeats += repeat.repeats
        self.ended &= repeat.ended
        self.damage = self.damage or repeat.damage
        self.out_of_bounds += repeat.out_of_bounds
        self.missed_own_minimum |= repeat.missed_own_minimum


class PairCopy(NamedTuple):
    """How a matrix of GPU pairs was measured."""

    direction: Direction
    engine: Engine
    rows_send: bool
    """Whether data flows from the row's GPU to the column's."""
    two_way: bool
    summed: bool
    """Whether a cell is the sum of both directions."""
    unusual: bool
    """Whether it copies in a way for which no healthy speed is known."""


@dataclass
class CopyTest:
    """One test case. Of the three tables of nvbandwidth's bidirectional ones, the total is kept."""

    name: str
    title: str = ""
    cells: list[list[float | None]] = field(default_factory=list)
    pairs: PairCopy | None = None
    finished: bool = False
    summary_only: bool = False
    """Whether its table was left out of the file."""
    wrong_data: str | None = None
    repeats: int = 1

    def absorb(self, repeat: "CopyTest") -> bool:
        """Keeps each cell's worse figure. False if the two are not alike."""
        shapes = [(list(map(len, t.cells)), t.finished, t.wrong_data) for t in (self, repeat)]
        if shapes[0] != shapes[1]:
            return False
        worse = max if self.title.endswith("(ns)") else min
        self.cells = [
            [None if a is None or b is None else worse(a, b) for a, b in zip(*rows, strict=True)]
            for rows in zip(self.cells, repeat.cells, strict=True)
        ]
        self.repeats += repeat.repeats
        return True


@dataclass
class CopyRun(ToolRun):
    """One run of nvbandwidth or nvloom."""

    tool: str = "nvbandwidth"
    tests: list[CopyTest] = field(default_factory=list)
    buffer_size: int = 0
    """0 if unknown."""
    buffer_assumed: bool = True
    checked: bool = True
    limit: str | None = None
    """What in its set-up may slow healthy hardware."""
    shares_gpus: bool = False
    """Whether the tool said that ranks do."""
    between_racks: bool = False
    """Whether it is what remains once each rack's pairs are a run of their own."""


def check_limit(what: str, amount: int) -> None:
    if amount > MOST[what]:
        raise InputError(f"the file is over the limit of {MOST[what]:,} {what}; split it")


def add_device(run: ToolRun, device: Device) -> None:
    run.devices.append(device)
    if len(run.devices) > limits.RANKS_PER_GROUP:
        raise InputError(f"a run is over the limit of {limits.RANKS_PER_GROUP:,} ranks")


class Runs:
    """A file's runs. Whatever the file holds, what is kept of it stays bounded."""

    def __init__(self) -> None:
        self.sweeps: list[Sweep] = []
        self.copy_runs: list[CopyRun] = []
        self._alike: dict[object, list[Sweep]] = {}
        self._spent: Counter[str] = Counter()

    def spend(self, what: str, amount: int = 1) -> None:
        self._spent[what] += amount
        check_limit(what, self._spent[what])

    def add_sweep(self, sweep: Sweep) -> None:
        log = sweep.log
        kind = (
            *(sweep.program or sweep.collective, sweep.graph, sweep.cpu_time, sweep.unusual),
            *(tuple(sweep.devices), sweep.split_size, frozenset(sweep.settings.items())),
            *(sweep.gpus_per_thread, sweep.own_kernels, log.nvls_available, log.network),
            *(frozenset(log.transports), frozenset(log.algorithms()), log.clique_size),
        )
        alike = self._alike.setdefault(kind, [])
        if len(alike) >= SEPARATE_REPEATS:
            self.spend("results", sum(key not in alike[-1].rows for key in sweep.rows))
            alike[-1].absorb(sweep)
        else:
            self._keep(sweep)
            self.spend("results", len(sweep.rows))
            self.spend("distinct NCCL log entries", len(log.choices) + len(log.transports))
            alike.append(sweep)
            self.sweeps.append(sweep)

    def add_copy_run(self, run: CopyRun) -> None:
        self._keep(run)
        self.copy_runs.append(run)

    def _keep(self, run: ToolRun) -> None:
        self.spend("runs")
        self.spend("listed GPUs", len(run.devices))
