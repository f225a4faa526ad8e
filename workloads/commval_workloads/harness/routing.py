"""Which token goes where. Seeded and pure, so every rank knows every other rank's routes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int32]

_HOT_SHARE = 0.5
_SILENT, _DEAF = 0, 1


@dataclass(frozen=True)
class Routing:
    destinations: list[Indices]
    """For each rank, the rank that each of its tokens goes to."""
    counts: NDArray[np.int64]
    """Tokens by [source, destination]."""

    @classmethod
    def draw(cls, kind: str, ranks: int, tokens: int, seed: int) -> "Routing":
        """`uniform`: to any rank alike. `hot`: half of all tokens go to one rank.

        `sparse`: a third of the ranks send nothing, and another third receive nothing.
        """
        random = np.random.default_rng(seed)
        everyone = np.arange(ranks, dtype=np.int32)
        roles = random.permutation(ranks) % 3 if kind == "sparse" else np.full(ranks, -1)
        chosen = random.choice(everyone[roles != _DEAF], (ranks, tokens))
        if kind == "hot":
            chosen[random.random(chosen.shape) < _HOT_SHARE] = random.integers(ranks)
        rows = [
            row[:0] if role == _SILENT else row for row, role in zip(chosen, roles, strict=True)
        ]
        return cls(rows, np.array([np.bincount(row, minlength=ranks) for row in rows]))

    @property
    def capacity(self) -> int:
        """The rows of the fullest inbox."""
        return int(self.counts.sum(axis=0).max())

    def rows(self, source: int, destination: int) -> NDArray[np.int64]:
        """The source's token rows for that destination, in send order."""
        return np.flatnonzero(self.destinations[source] == destination)

    def route(self, rank: int) -> tuple[Indices, Indices, Indices]:
        """The fields of this rank's `Route`."""
        send_ends = self.counts[rank].cumsum()
        send_rows = np.argsort(self.destinations[rank], kind="stable")
        inbox_starts = self.counts[:rank].sum(axis=0)
        return send_ends.astype(np.int32), send_rows.astype(np.int32), inbox_starts.astype(np.int32)
