"""How many GPUs nvidia-smi lists on each host. One that has dropped off is simply left out."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import accumulate

from commval.baselines.gpus import GPUS_OF_A_TRAY, lacks_switch
from commval.evidence.model import Fault, FaultKind
from commval.words import listed


@dataclass
class GpuLists:
    """The lists of one host. They are counted by GPU number, as their lines may be interleaved."""

    models: frozenset[str] = frozenset()
    times_listed: Counter[int] = field(default_factory=Counter)

    def add(self, index: int, model: str) -> None:
        self.models |= {model}
        self.times_listed[index] += 1

    def lengths(self) -> set[int]:
        """Of those that begin at GPU 0. A list of one GPU was most likely asked for with -i."""
        counts = (self.times_listed[n] for n in range(max(self.times_listed) + 2))
        reaching = list(accumulate(counts, min))
        return {n for n in range(2, len(reaching)) if reaching[n - 1] > reaching[n]}


Longest = Mapping[frozenset[str], int]


def longest(lists: Iterable[GpuLists]) -> Longest:
    """The most GPUs that any host lists, by their models."""
    most: dict[frozenset[str], int] = defaultdict(int)
    for each in lists:
        most[each.models] = max([most[each.models], *each.lengths()])
    return most


def missing_gpus(
    lists: Iterable[tuple[str, GpuLists]], tested: Mapping[str, int], most: Longest
) -> Iterator[Fault]:
    """Hosts that list fewer GPUs than ran there, or than they or their like list elsewhere."""
    boards = [(host, each) for host, each in lists if not any(map(lacks_switch, each.models))]
    short: dict[tuple[int, int], list[str]] = defaultdict(list)
    for host, each in boards:
        ran = tested.get(host, 0)
        # A job sees only its own GPUs, and a model may come on boards of four and of eight.
        for length in sorted(each.lengths() - {ran, max(ran, GPUS_OF_A_TRAY)}):
            if length < (expected := max(ran, most[each.models])):
                short[length, expected].append(host)
    for (length, expected), hosts in short.items():
        yield Fault(
            kind=FaultKind.GAP,
            message=f"nvidia-smi lists only {length} GPUs on {listed(hosts)}, where the rest of "
            f"the output shows {expected} a host.",
            next_step="Run nvidia-smi -L there. If a GPU is missing, analyze the kernel log.",
            nodes=list(dict.fromkeys(hosts)),
        )
