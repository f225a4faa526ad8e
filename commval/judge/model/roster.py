"""Who took part. Every suspect comes from here, so none can lie outside the plan."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace

from commval.catalogue.plan import Plan
from commval.evidence.model import Aspect, Evidence, GpuHealth, RankInfo
from commval.judge.model.parts import NOBODY, UNNUMBERED, Blame, Part
from commval.words import listed

# Fewer may well be broken each by itself, even if they are most of a small group.
_FEWEST_NODES_IN_A_PATTERN = 4

Gpus = Iterable[Part | int]
"""Each given as a part, or by its rank."""


class Roster:
    def __init__(self, plan: Plan, evidence: Evidence, *, is_whole: bool) -> None:
        """`is_whole`: the plan says who should be there. A tool's output shows only who was."""
        self.nodes = set(plan.nodes)
        self._is_whole = is_whole
        # A node that a passive reading missed is no healthy peer.
        self._counts_absent = is_whole and not plan.is_passive
        read = (*evidence.health_before, *evidence.health_after)
        self.models = {self.read_in(e): e.gpu.name for e in read if e.gpu and e.node in self.nodes}
        """Every GPU, with or without a rank, and its name."""
        found = len(evidence.ranks) + len(self.models)
        self.size = found if found and not self._is_whole else plan.world_size
        if plan.is_passive:  # Its plan has only the fewest GPUs that there may be.
            self.size = max(self.size, found)
        self.ranks = {
            info.rank: info
            for info in sorted(evidence.ranks, key=lambda info: info.rank)
            if 0 <= info.rank < self.size and info.node in self.nodes
        }
        numbered = Aspect.GPU_NUMBERS not in evidence.cannot_show
        self._of_rank = {rank: _gpu_of(info, numbered) for rank, info in self.ranks.items()}
        self.by_node: dict[str, list[int]] = defaultdict(list)
        for rank, info in self.ranks.items():
            self.by_node[info.node].append(rank)
            self.models[self._of_rank[rank]] = info.gpu.name if info.gpu else ""
        self.gpus_of: dict[str, list[Part]] = defaultdict(list)
        for gpu in self.models:
            self.gpus_of[gpu.node].append(gpu)
        self._places = {gpu: place for place, gpu in enumerate(self.models)}
        names = set(self.models.values())
        self.gpu_model = names.pop() or None if len(names) == 1 else None

    def gpu(self, rank: int) -> Part:
        return self._of_rank.get(rank) or Part("", rank=rank)

    def gpus(self, gpus: Gpus) -> tuple[Part, ...]:
        """Each once, in the roster's order."""
        found = dict.fromkeys(self.gpu(each) if isinstance(each, int) else each for each in gpus)
        return tuple(
            sorted(found, key=lambda gpu: self._places.get(gpu, self.size + (gpu.rank or 0)))
        )

    def names(self, gpus: Gpus) -> str:
        return listed(self.gpus(gpus))

    def model(self, rank: int) -> str:
        return self.models[self.gpu(rank)]

    def read_in(self, reading: GpuHealth) -> Part:
        if reading.node and reading.gpu:
            return Part(reading.node, reading.gpu.index, address=reading.gpu.pci_address)
        return self.gpu(UNNUMBERED if reading.rank is None else reading.rank)

    def find(self, node: str, index: int = UNNUMBERED, address: str | None = None) -> Part:
        """A GPU that another tool names. Tools number GPUs differently, so its address leads."""
        gpus = self.gpus_of.get(node, ())
        if len(fit := [gpu for gpu in gpus if same_device(gpu.address, address)]) == 1:
            return fit[0]
        numbered = (gpu for gpu in gpus if gpu.gpu == index >= 0)
        return next(numbered, Part(node, index, address=address))

    def as_known_here(self, part: Part) -> Part:
        """A part of another run on the same hosts, as this one numbers it."""
        if part.gpu is None:
            return part
        return self.find(part.node, part.gpu, part.address)._replace(nic=part.nic)

    def with_uuid_in(self, text: str) -> Part | None:
        words = text.split() if "GPU-" in text else ()
        gpus = (info for info in self.ranks.values() if info.gpu and info.gpu.uuid in words)
        return next((self.gpu(info.rank) for info in gpus), None) if words else None

    def nodes_of(self, gpus: Gpus) -> list[str]:
        return sorted({gpu.node for gpu in self.gpus(gpus)} & self.nodes)

    def is_widespread(self, gpus: Gpus) -> bool:
        """Whether they are on so many nodes that what those share must be at fault."""
        return self.is_most(self.nodes_of(gpus), 0 if self._counts_absent else len(self.gpus_of))

    def is_most(self, nodes: Collection[str], among: int = 0) -> bool:
        return (
            len(nodes) >= _FEWEST_NODES_IN_A_PATTERN and len(nodes) > (among or len(self.nodes)) / 2
        )

    def is_everyone(self, gpus: Gpus) -> bool:
        """A status tool that was asked about one GPU does not show everyone."""
        fewest = 1 if self._is_whole else 2
        return len(self.models.keys() & self.gpus(gpus)) >= self.size >= fewest

    def shared(self, gpus: Gpus) -> Blame:
        """A fault that these GPUs show, and that is none's own."""
        return Blame(gpus=self.gpus(gpus), among_nodes=len(self.nodes))

    def split(self, gpus: Gpus) -> list[Blame]:
        """Separate faults on these GPUs: each GPU's, a whole node's, or everyone's."""
        gpus = self.gpus(gpus)
        return [Blame(gpus=gpus, everyone=True)] if self.is_everyone(gpus) else self.parts(gpus)

    def parts(self, gpus: Gpus) -> list[Blame]:
        """The same for a fault that no shared part can cause, so that everyone is named too."""
        by_node = defaultdict(list)
        for gpu in self.gpus(gpus):
            by_node[gpu.node].append(gpu)
        blames = []
        for node, hit in by_node.items():
            if node not in self.nodes:
                blames.append(self.shared(hit))
            elif len(hit) > 1 and hit == self.gpus_of.get(node):
                blames.append(Blame((Part(node),), tuple(hit)))
            else:
                blames += [Blame((gpu,), (gpu,)) for gpu in hit if gpu.is_numbered]
                if unnumbered := tuple(gpu for gpu in hit if not gpu.is_numbered):
                    blames.append(Blame(unnumbered, unnumbered))
        return blames

    def shared_or_parts(self, gpus: Collection[Part] | Collection[int]) -> list[Blame]:
        return [self.shared(gpus)] if self.is_widespread(gpus) else self.parts(gpus)

    def together(self, gpus: Gpus) -> Blame:
        """One fault on all these GPUs."""
        blames = self.split(gpus)
        if not all(blame.parts for blame in blames):
            return NOBODY
        parts = tuple(part for blame in blames for part in blame.parts)
        return Blame(parts, tuple(gpu for blame in blames for gpu in blame.gpus))

    def between(self, ranks: Collection[int]) -> Blame:
        """A fault on the paths among these ranks, whose ends cannot be told apart."""
        ends = self.gpus(ranks)
        if len(ends) == 2 and all(end.node for end in ends):
            return Blame(ends, ends, one_of_them=True)
        blame = self.together(ends)
        return replace(blame, one_of_them=len(blame.parts) > 1)

    def node(self, *nodes: str) -> Blame:
        known = sorted(self.nodes.intersection(nodes))
        gpus = (gpu for node in known for gpu in self.gpus_of.get(node, ()))
        return Blame(tuple(map(Part, known)), tuple(gpus))

    def on_nodes(self, nodes: Iterable[str]) -> Blame:
        """Nobody if they are all. A log names only the hosts that complained, though."""
        blame = self.node(*nodes)
        is_all = len(blame.parts) == len(self.nodes) and (self._is_whole or self.models)
        return NOBODY if is_all else blame


def _gpu_of(info: RankInfo, numbered: bool) -> Part:
    index, address = (info.gpu.index, info.gpu.pci_address) if info.gpu else (info.local_rank, None)
    return Part(info.node, index if numbered else UNNUMBERED - index, info.rank, address)


def common_gpu_model(ranks: Iterable[RankInfo]) -> str | None:
    """The name of the GPUs, if all have the same."""
    names = {info.gpu.name if info.gpu else None for info in ranks}
    return names.pop() if len(names) == 1 else None


def same_device(one: str | None, other: str | None) -> bool:
    """`00000009:01:00.0` is `0009:01:00`. Older nccl-tests give only the bus, as in `0x1b`."""
    if not one or not other:
        return False
    first, second = (
        [part.lstrip("0x") for part in address.lower().partition(".")[0].split(":")]
        for address in (one, other)
    )
    shorter, longer = sorted((first, second), key=len)
    return shorter in (longer, longer[1:2])
