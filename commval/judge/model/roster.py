"""Who took part. Every suspect comes from here, so none can lie outside the plan."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from commval.catalogue.plan import Plan
from commval.evidence.model import RankInfo
from commval.judge.model.candidate import NOBODY, Blame, Part
from commval.judge.words import listed
from commval.report.model import Scope, Suspect

# Fewer may well be broken each by itself, even if they are most of a small group.
_FEWEST_NODES_IN_A_PATTERN = 4


class Roster:
    def __init__(self, plan: Plan, ranks: Collection[RankInfo]) -> None:
        # Another tool's run may have had any number of ranks on each node.
        self.size = len(ranks) if plan.imported and ranks else plan.world_size
        self.nodes = set(plan.nodes)
        self.ranks = {
            info.rank: info
            for info in ranks
            if 0 <= info.rank < self.size and info.node in self.nodes
        }
        self.by_node: dict[str, list[int]] = defaultdict(list)
        for rank, info in sorted(self.ranks.items()):
            self.by_node[info.node].append(rank)
        self._whole_job = bool(ranks) or not plan.imported
        self.one_of_many = plan.imported and self.size == 1
        """A status tool was asked about one GPU, which then is not everyone."""
        self.gpu_model = common_gpu_model(self.ranks.values())

    def suspect(self, rank: int) -> Suspect:
        info = self.ranks[rank]
        gpu = info.gpu.index if info.gpu else info.local_rank
        return Suspect(node=info.node, gpu=gpu, rank=rank)

    def name(self, rank: int) -> str:
        return str(self.suspect(rank)) if rank in self.ranks else f"rank {rank}"

    def names(self, ranks: Iterable[int]) -> str:
        return listed(self.name(rank) for rank in sorted(ranks))

    def model(self, rank: int) -> str:
        gpu = self.ranks[rank].gpu
        return gpu.name if gpu else ""

    def at_address(self, node: str, pci_address: str | None) -> int | None:
        """The rank of that node's GPU, if exactly one fits."""
        gpus = {rank: self.ranks[rank].gpu for rank in self.by_node.get(node, ())}
        fit = [
            rank for rank, gpu in gpus.items() if gpu and same_device(gpu.pci_address, pci_address)
        ]
        return fit[0] if len(fit) == 1 else None

    def with_uuid_in(self, text: str) -> int | None:
        gpus = ((rank, info.gpu) for rank, info in self.ranks.items()) if "GPU-" in text else ()
        words = text.split()
        return next((rank for rank, gpu in gpus if gpu and gpu.uuid in words), None)

    def nodes_of(self, ranks: Iterable[int]) -> list[str]:
        return sorted({self.ranks[rank].node for rank in ranks if rank in self.ranks})

    def is_widespread(self, ranks: Iterable[int]) -> bool:
        """So many trays do not fail alike at once: what they share does."""
        return self.is_most(self.nodes_of(ranks))

    def is_most(self, nodes: Collection[str]) -> bool:
        return len(nodes) >= _FEWEST_NODES_IN_A_PATTERN and len(nodes) > len(self.nodes) / 2

    def extent(self, ranks: Collection[int]) -> str:
        nodes = f"{len(self.nodes_of(ranks))} of the {len(self.nodes)} nodes"
        return f"{len(ranks)} GPUs on {nodes}"

    def split(self, ranks: Collection[int]) -> list[tuple[Blame, list[int]]]:
        """Separate faults on these ranks, each with its ranks: GPUs, whole nodes, or everyone."""
        wanted = set(ranks)
        if len(wanted & self.ranks.keys()) >= self.size > 0 and not self.one_of_many:
            return [(NOBODY, sorted(wanted))]
        return self.parts(wanted)

    def parts(self, ranks: Collection[int]) -> list[tuple[Blame, list[int]]]:
        """The same for a fault that no shared part can cause, so that everyone is named too."""
        wanted = set(ranks)
        parts = []
        for node, members in self.by_node.items():
            hit = [rank for rank in members if rank in wanted]
            if len(hit) == len(members) > 1:
                parts.append((Blame(Scope.NODE, (Suspect(node=node),)), hit))
            else:
                parts += [(Blame(Scope.GPU, (self.suspect(rank),)), [rank]) for rank in hit]
        if unknown := sorted(wanted - self.ranks.keys()):
            parts.append((NOBODY, unknown))
        return parts

    def parts_named(self, ranks: Collection[int]) -> frozenset[Part]:
        """Every suspect that stands for nothing but these ranks."""
        whole = [each for blame, _ in self.parts(ranks) for each in blame.suspects]
        gpus = [self.suspect(rank) for rank in ranks if rank in self.ranks]
        return frozenset((each.node, each.gpu) for each in (*whole, *gpus))

    def node(self, node: str) -> Blame:
        return Blame(Scope.NODE, (Suspect(node=node),)) if node in self.nodes else NOBODY

    def gpu(self, node: str, index: int) -> Suspect:
        """A log may name a GPU that has no rank."""
        suspects = map(self.suspect, self.by_node.get(node, ()))
        return next((each for each in suspects if each.gpu == index), Suspect(node=node, gpu=index))

    def together(self, ranks: Collection[int]) -> Blame:
        """One fault on all these ranks."""
        parts = [blame for blame, _ in self.split(ranks)]
        if not parts or NOBODY in parts:
            return NOBODY
        whole_nodes = all(part.scope is Scope.NODE for part in parts)
        suspects = tuple(suspect for part in parts for suspect in part.suspects)
        return Blame(Scope.NODE if whole_nodes else Scope.GPU, suspects)

    def between(self, ranks: Collection[int]) -> Blame:
        """A fault on the paths among these ranks, whose ends cannot be told apart."""
        if not set(ranks) <= self.ranks.keys():
            return NOBODY
        if len(ranks) == 2:
            return Blame(Scope.PAIR, tuple(self.suspect(rank) for rank in sorted(ranks)))
        blame = self.together(ranks)
        return Blame(Scope.PAIR, blame.suspects) if len(blame.suspects) > 1 else blame

    def on_nodes(self, nodes: Iterable[str]) -> Blame:
        known = sorted(self.nodes.intersection(nodes))
        # A log names only the hosts that complained, which need not be the whole job.
        if not known or (len(known) == len(self.nodes) and self._whole_job):
            return NOBODY
        return Blame(Scope.NODE, tuple(Suspect(node=node) for node in known))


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


def subject(blame: Blame, ranks: Collection[int], roster: Roster) -> str:
    """Who a sentence is about, as its first words."""
    if blame.scope is Scope.NODE:
        return f"Every GPU of {listed(blame.suspects)}"
    return "Every GPU" if len(ranks) >= roster.size and not blame.suspects else roster.names(ranks)
