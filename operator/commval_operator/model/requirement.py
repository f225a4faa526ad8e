"""What a run has covered, and what one must cover: to clear a failure, or to make a node fit."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from enum import IntEnum, StrEnum
from typing import Annotated, Self

from commval.api.model import WorkloadType
from commval.hosts import fold_hosts
from commval.judge.checks.link_errors import ErrorCount
from commval.words import counted, listed
from commval_operator.model.base import IF_ANY, Stored
from commval_operator.model.holds import Machine

Checks = dict[WorkloadType, dict[str, int]]
"""By workload, its cases with their iterations, or its figures with their `Strictness`."""
STANDARD = "its standard cases"
"""A case that stands for all of a workload's standard ones."""
ANY_FIGURE = "any"
_WORKLOADS_SPELT_OUT = 2


class Interconnect(StrEnum):
    """The path that a test used."""

    NODE = "node"
    CLIQUE = "clique"
    NETWORK = "network"


class Strictness(IntEnum):
    FLOOR = 1
    FIGURE = 2
    """A threshold, a baseline, or the speed of sound groups."""


class TopologySnapshot(Stored):
    """What the labels showed of a group's rack at its turn."""

    read_at: datetime | None = None
    rack_is_whole: bool = False
    """Looked into only if a split stood then."""
    rack_is_split: bool = False
    """Without a rack label, a clique of fewer than 18 trays is neither."""
    stray: bool = False
    """Its clique has split off its rack, so that its pass proves nothing."""
    departed: list[str] = []
    """Nodes that one of them failed with as a pair, and that have left the cluster or the rack."""


class GpuSighting(Stored):
    id: str
    serial: str | None = None
    gpu: int
    gbps: float | None = None
    links_read: Annotated[int, IF_ANY] = 0
    """In a scheduled passive reading, a bit for each link whose errors were read."""
    link_errors: Annotated[dict[int, ErrorCount | None], IF_ANY] = {}
    """Of those links, unless they are zero. None for one that is not up."""


class RunCoverage(Stored):
    """What a run tried, and on what. It is large, so it is dropped once the records have it."""

    started_at: datetime
    ended_at: datetime | None = None
    """When the launcher ended, which may be long before the verdict."""
    read_at: Annotated[dict[str, datetime], IF_ANY] = {}
    """When a passive reading read each node. One that is stuck holds up the verdict of all."""
    nodes: list[str] = []
    reach: Interconnect
    topology: TopologySnapshot = TopologySnapshot()
    all_gpus: bool = True
    burn_in_seconds: int = 0
    cases: Checks = {}
    speeds: Checks = {}
    large: bool = False
    """It ran to its end, and a large transfer among all its GPUs met a bound."""
    failed: Checks = {}
    """The cases that did not pass, the largest first."""
    missed: Checks = {}
    """The figures that missed their bounds."""
    heaviest: Checks = {}
    """The one case that moved most."""
    spec_digest: str | None = None
    """The same for specs that ask for the same cases."""
    unattended: bool = False
    gate: str | None = None
    machines: dict[str, Machine] = {}
    gpus: dict[str, list[GpuSighting]] = {}
    nics: dict[str, list[str]] = {}
    versions: dict[str, dict[str, str]] = {}


class Requirement(Stored):
    """What must pass, always on all of a node's GPUs."""

    cases: Checks = {}
    speeds: Annotated[Checks, IF_ANY] = {}
    large: Annotated[bool, IF_ANY] = False
    reach: Interconnect = Interconnect.NODE
    """Any run tests the inside of a node. Otherwise, one path proves nothing about another."""
    burn_in_seconds: Annotated[int, IF_ANY] = 0
    nic: str | None = None
    partners: Annotated[list[str], IF_ANY] = []
    """The other end of a pair, without which a pass does not try the path again."""
    whole_rack: Annotated[bool, IF_ANY] = False
    """Trays that have split off their rack's clique pass well enough among themselves."""

    def unmet(self, coverage: RunCoverage, node: str) -> Self | None:
        """What is left of it after a pass with this coverage. Cases may pass in several runs."""
        tried = (
            coverage.all_gpus
            and not coverage.topology.stray
            and coverage.large >= self.large
            and self.reach in (Interconnect.NODE, coverage.reach)
            and coverage.burn_in_seconds >= self.burn_in_seconds
            and set(self.nic.split("+") if self.nic else ()) <= set(coverage.nics.get(node, ()))
            and set(self.partners) <= {*coverage.nodes, *coverage.topology.departed}
            and coverage.topology.rack_is_whole >= self.whole_rack
        )
        if not (tried and (coverage.cases or coverage.large)):
            return self
        speeds = left_out(self.speeds, coverage.speeds)
        # A case that ran without its speed being judged has yet to pass.
        cases = left_out(self.cases, coverage.cases) | {w: self.cases.get(w, {}) for w in speeds}
        return self.model_copy(update={"cases": cases, "speeds": speeds}) if cases else None

    def joined(self, other: Self) -> Self:
        """One that asks for both. They are for the same path."""
        return other.model_copy(
            update={
                "cases": _most_of(self.cases, other.cases),
                "speeds": _most_of(self.speeds, other.speeds),
                "burn_in_seconds": max(self.burn_in_seconds, other.burn_in_seconds),
            }
        )

    def describe(self) -> str:
        """Says it as a clause that follows "until"."""
        what = listed(_in_words(*each) for each in self.cases.items())
        what = what or ("a large transfer" if self.large else "any workload")
        if len(self.cases) > _WORKLOADS_SPELT_OUT:
            what = f"what failed in {listed(self.cases)}"
        what += " pass" if len(self.cases) == _WORKLOADS_SPELT_OUT else " passes"
        strictest = max((level for w in self.speeds.values() for level in w.values()), default=0)
        judge = " by a threshold, a baseline or other racks" * (strictest == Strictness.FIGURE)
        paths = {
            Interconnect.CLIQUE: " across its clique",
            Interconnect.NETWORK: " over the network",
        }
        conditions = {
            f"{what} on all its GPUs{paths.get(self.reach, '')}": True,
            f"through {self.nic}": self.nic,
            f"in a burn-in of {timedelta(seconds=self.burn_in_seconds)}": self.burn_in_seconds,
            f"with its speed judged{judge}": strictest or self.large,
            f"together with {fold_hosts(self.partners)}": self.partners,
            "with its rack no longer split": self.whole_rack,
        }
        return ", ".join(text for text, applies in conditions.items() if applies)


def left_out(needed: Checks, done: Checks) -> Checks:
    """The workloads that did not run, and the checks that were absent or weaker."""
    left = {}
    for workload, checks in needed.items():
        ran = done.get(workload, {})
        # A command may be gone or mended beyond recognition, so the standard profile stands in.
        if workload is WorkloadType.COMMAND and STANDARD in ran:
            continue
        short = {name: level for name, level in checks.items() if ran.get(name, -1) < level}
        if short or workload not in done:
            left[workload] = short
    return left


def _most_of(one: Checks, other: Checks) -> Checks:
    more = left_out(other, one)
    return {workload: one.get(workload, {}) | more.get(workload, {}) for workload in one | more}


def _in_words(workload: WorkloadType, cases: Mapping[str, int]) -> str:
    more = f" and {counted(len(cases) - 1, 'more case')}" if len(cases) > 1 else ""
    named = f"{workload} ({next(iter(cases))}{more})" if cases else workload
    return f"a {named} or the standard profile" if workload is WorkloadType.COMMAND else named
