"""What the status tools said about each host's GPUs, gathered over the whole file."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from commval import limits
from commval.baselines.gpus import lacks_switch, nvlink_of
from commval.errors import InputError
from commval.evidence.model import WITHOUT_RESET, Conditions, GpuHealth, GpuInfo, LinkState
from commval.importers.input.host_labels import Source, is_placeholder, unfolded
from commval.importers.nvbandwidth.testcases import UNNAMED_HOST

# People blank out UUIDs before they share a file.
_WHOLE_UUID = re.compile(r"GPU-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_AMPERE = re.compile(r"\bA(?:100|800|30)\b")
USUAL_LINKS = 18
"""Of a Hopper or Blackwell GPU."""
A100_LINKS = 12
# By the most that a host's GPUs show: those of a V100, of an A800 or H800, and so on.
_FITTED = (6, 8, A100_LINKS, USUAL_LINKS)
DOWN = 0.0
UP = None
"""A link that is up at a rate that was not shown."""

Rates = dict[int, float | None]
Counters = dict[int, dict[str, int]]
Fields = dict[str, Any]
"""Those of a model that a dump shows."""
Snapshot = TypeVar("Snapshot")


def begin(snapshots: list[Snapshot], new: Snapshot) -> Snapshot:
    """Of repeated dumps, the first and the last are kept, as a run keeps its two readings."""
    del snapshots[1:]
    snapshots.append(new)
    return new


def joined(first: Fields, second: Fields) -> Fields:
    """The conditions that are amiss in either."""
    both = second | first
    for name in first.keys() & second.keys():
        if name == "throttle_reasons":
            both[name] = sorted({*first[name], *second[name]})
        elif name == "ecc_uncorrected":
            both[name] += second[name]
        elif first[name] in WITHOUT_RESET:
            both[name] = second[name]
    return both


@dataclass
class GpuStatus:
    index: int
    name: str = ""
    uuid: str | None = None
    pci_address: str | None = None
    numbered: bool = True
    """False if it was shown alone and without its number, so that `index` is a guess."""
    has_strays: bool = False
    """Whether some of its conditions may be those of another GPU of its host."""
    conditions: list[Fields] = field(default_factory=list)
    """Only those that are amiss."""
    rates: list[Rates] = field(default_factory=list)
    """An empty snapshot says that all links are down."""
    counters: list[Counters] = field(default_factory=list)
    fabric: list[Fields] = field(default_factory=list)
    by_dcgm: dict[int, bool] = field(default_factory=dict)
    """Whether each link was up in every dump. dcgmi does not say which GPU a dump is of."""
    far_ends: dict[int, str] = field(default_factory=dict)
    """The PCI address of each link's other end."""
    error_rates: dict[int | None, dict[str, float]] = field(default_factory=dict)
    """The last bit-error rates of each link, or under None of all links together."""
    up_by_dcgm: int | None = None
    up_in_matrix: int | None = None
    links_fitted: int = 0
    """How many it should have, if DCGM says so."""
    links_implied: bool = False
    """Whether a report speaks of its links without listing them."""
    has_mig: bool | None = None
    listed_whole: bool = False
    """Whether the next GPU followed straight on its links, so that the paste cut none off."""

    @property
    def link_count(self) -> int | None:
        """How many links are up, from the tools that do not say which."""
        return min((n for n in (self.up_by_dcgm, self.up_in_matrix) if n is not None), default=None)

    @property
    def down_by_dcgm(self) -> int:
        counted = 0 if self.up_by_dcgm is None else self.links_fitted - self.up_by_dcgm
        return max(counted, sum(not up for up in self.by_dcgm.values()))

    @property
    def lists_states(self) -> bool:
        """Whether a tool set out to list every link as up or down."""
        return bool(self.rates or (self.by_dcgm and not self.links_implied))

    @property
    def is_ampere(self) -> bool:
        return _AMPERE.search(self.name) is not None

    @property
    def has_readings(self) -> bool:
        of_links = self.rates or self.counters or self.by_dcgm or self.links_implied
        return bool(of_links or self.fabric or self.conditions) or self.link_count is not None

    @property
    def read_twice(self) -> bool:
        return any(
            len(each) > 1 for each in (self.rates, self.counters, self.fabric, self.conditions)
        )

    def add_conditions(self, new: Fields) -> None:
        """What only a dump between the first and the last shows counts too."""
        if len(self.conditions) > 1:
            first, between = self.conditions
            # A later count of errors includes the first, so the two are not added.
            states = {name: between[name] for name in between if name != "ecc_uncorrected"}
            self.conditions[0] = between | joined(first, states)
        begin(self.conditions, new)

    def listed(self) -> set[int]:
        return set(self.by_dcgm).union(*self.rates, *self.counters)


@dataclass
class Machine:
    host: str
    gpus: dict[int, GpuStatus] = field(default_factory=dict)

    def reading(self, gpu: GpuStatus, *, last: bool) -> GpuHealth:
        which = -1 if last else 0
        fabric = gpu.fabric[which] if gpu.fabric else {}
        # A single reading is not made two by other dumps that were repeated.
        has_conditions = len(gpu.conditions) > (not last)
        conditions = Conditions(**gpu.conditions[which]) if has_conditions else None
        index = gpu.index if gpu.numbered and not gpu.has_strays else -1 - gpu.index
        info = GpuInfo(index=index, name=gpu.name, uuid=gpu.uuid, pci_address=gpu.pci_address)
        links = self._worst_links(gpu, which)
        if not any(link.active for link in links) and self._is_unlinked_by_design(gpu):
            # If the others have no link up either, the judge must see that they are all alike.
            others = (each for each in self.gpus.values() if not self._is_unlinked_by_design(each))
            up = {link.active for other in others for link in self._worst_links(other, which)}
            links = links if up == {False} else []
        return GpuHealth(node=self.host, gpu=info, links=links, conditions=conditions, **fabric)

    def unlisted(self, gpu: GpuStatus) -> set[int]:
        """The links that the GPU should have, and that the file does not show."""
        if not gpu.listed() or {} in gpu.rates or (gpu.links_implied and not gpu.rates):
            return set()
        return self._expected(gpu) - gpu.listed()

    def missing(self, gpu: GpuStatus) -> set[int]:
        """Of those, the ones that the driver left out, and not whoever pasted the output."""
        whole = gpu.listed_whole and bool(gpu.rates) and any(gpu.rates[-1].values())
        shown = {link for each in self.gpus.values() if each.rates for link in each.rates[-1]}
        return (self._expected(gpu) & shown) - gpu.rates[-1].keys() if whole else set()

    def _worst_links(self, gpu: GpuStatus, which: int) -> list[LinkState]:
        """Those that are listed or those that are counted, whichever has more down."""
        links, counted = self._links(gpu, which), self._counted_links(gpu)
        more_down = sum(not e.active for e in counted) > sum(not e.active for e in links)
        return counted if more_down or not links else links

    def _is_unlinked_by_design(self, gpu: GpuStatus) -> bool:
        """MIG turns an Ampere GPU's links off, and a card beside a board has none."""
        if gpu.has_mig and gpu.is_ampere:
            return True
        return lacks_switch(gpu.name) and any(nvlink_of(e.name) for e in self.gpus.values())

    def _expected(self, gpu: GpuStatus) -> set[int]:
        if nominal := nvlink_of(gpu.name):
            return set(range(nominal.links))
        alike = [each for each in self.gpus.values() if each.name == gpu.name]
        listed = {link for each in alike for link in each.listed()}
        counted = any(
            each.rates or any(each.counters) or any(each.by_dcgm.values()) for each in alike
        )
        return listed if counted or not gpu.links_implied else set(range(USUAL_LINKS))

    def _links(self, gpu: GpuStatus, which: int) -> list[LinkState]:
        if not (gpu.listed() or gpu.rates or gpu.links_implied):
            return []
        rates = gpu.rates[which] if gpu.rates else None
        if rates:  # What a later dump leaves out stays as it was.
            rates = (gpu.rates[0] or dict.fromkeys(self._expected(gpu), DOWN)) | rates
        counters = gpu.counters[which] if gpu.counters else {}
        missing = self.missing(gpu) if rates and (which or not gpu.rates[1:]) else set()
        switched, links = self._has_switches(), []
        for link in sorted(gpu.listed() | self._expected(gpu)) or [0]:
            rate = UP if rates is None else rates.get(link, UP) if rates else DOWN
            up = rate != DOWN and link not in missing and gpu.by_dcgm.get(link, True)
            state = LinkState(link=link, active=up, rate_gbps=rate or None)
            state.counters = counters.get(link, {})
            state.switch_address = gpu.far_ends.get(link) if switched else None
            error_rates = gpu.error_rates.get(link) or gpu.error_rates.get(None)
            links.append(state.model_copy(update=error_rates))
        return links

    def _counted_links(self, gpu: GpuStatus) -> list[LinkState]:
        """Where no GPU of an unknown model has a link, none may ever have had one."""
        if (count := gpu.link_count) is None:
            return []
        best, nominal = max(e.link_count or 0 for e in self.gpus.values()), nvlink_of(gpu.name)
        usual = next((each for each in _FITTED if each >= best > 0), best)
        fitted = max(count, nominal.links if nominal else gpu.links_fitted or usual)
        numbered = count in (0, fitted)
        return [LinkState(link=n if numbered else -1 - n, active=n < count) for n in range(fitted)]

    def _has_switches(self) -> bool:
        """All GPUs reach a switch. Where links join GPUs directly, no GPU reaches itself."""
        ends = [set(gpu.far_ends.values()) for gpu in self.gpus.values() if gpu.far_ends]
        return bool(ends and set.intersection(*ends))


class Machines:
    def __init__(self) -> None:
        self._all: list[Machine] = []
        self._latest: dict[str, Machine] = {}
        """By host or, where that is unknown, by stream."""
        self._names: Counter[str] = Counter()
        self._by_uuid: dict[tuple[str, str | None], GpuStatus] = {}
        self._count = 0

    def gpu(self, source: Source, index: int, uuid: str | None = None) -> GpuStatus:
        """Another UUID at the same number is another host's, though the two share a name."""
        uuid = uuid if uuid and _WHOLE_UUID.fullmatch(uuid) else None
        if (known := self.known(source, uuid)) and known.index == index:
            return known
        machine = self._latest.get(source.host or source.stream)
        there = machine.gpus.get(index) if machine else None
        if not machine or (there and uuid and there.uuid not in (None, uuid)):
            name = source.host or UNNAMED_HOST
            self._names[name] += 1
            machine = Machine(f"{name}#{self._names[name]}" if self._names[name] > 1 else name)
            self._latest[source.host or source.stream] = machine
            self._all.append(machine)
        if index not in machine.gpus:
            self._count += len(unfolded(machine.host)) or 1
            if self._count > (most := limits.RANKS_PER_GROUP):
                raise InputError(f"the status output is over the limit of {most:,} GPUs; split it")
        gpu = machine.gpus.setdefault(index, GpuStatus(index))
        if uuid:
            gpu.uuid = uuid
            self._by_uuid[_named_host(source), uuid] = gpu
        return gpu

    def gpus_of(self, source: Source) -> list[GpuStatus]:
        machine = self._latest.get(source.host or source.stream)
        return list(machine.gpus.values()) if machine else []

    def known(self, source: Source, uuid: str | None, address: str = "") -> GpuStatus | None:
        """The GPU that an earlier dump showed with this UUID or, without one, at this address."""
        machine = self._latest.get(source.host or source.stream)
        if uuid or not (address and machine):
            return self._by_uuid.get((_named_host(source), uuid))
        return next((gpu for gpu in machine.gpus.values() if gpu.pci_address == address), None)

    def with_readings(self) -> list[Machine]:
        """The machines of which something was read, with one for each host of a folded label."""
        read = (each for each in self._all if any(gpu.has_readings for gpu in each.gpus.values()))
        return [replace(machine, host=host) for machine in read for host in unfolded(machine.host)]


def _named_host(source: Source) -> str:
    """Several tasks on one host print the same GPUs, so their placeholders count as no name."""
    return "" if is_placeholder(source.host) else source.host
