"""The runs whose launchers a watch has seen change, until they are read."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain, islice, zip_longest


class LauncherNews:
    """A burst is read bit by bit. Until its turn, nothing is decided about a run that goes on."""

    def __init__(self) -> None:
        self._oldest_first: dict[str, None] = {}

    def __bool__(self) -> bool:
        return bool(self._oldest_first)

    def __contains__(self, run: str) -> bool:
        return run in self._oldest_first

    def add(self, run: str) -> None:
        self._oldest_first[run] = None

    def next_up(self, count: int, owners: Mapping[str, str]) -> set[str]:
        """Each validation's oldest in turn, so that one's burst does not hold up another."""
        by_owner = defaultdict(list)
        for run in self._oldest_first:
            by_owner[owners.get(run)].append(run)
        in_turn = filter(None, chain.from_iterable(zip_longest(*by_owner.values())))
        return set(islice(in_turn, count))

    def were_read(self, runs: Iterable[str] | None) -> None:
        """None stands for all."""
        for run in list(self._oldest_first) if runs is None else runs:
            self._oldest_first.pop(run, None)
