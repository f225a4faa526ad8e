"""Notices runs whose lines are mixed, as when mpirun starts a build without MPI."""


class Overlap:
    """Each such process opens a run and calls itself rank 0. An echo of a run does neither."""

    def __init__(self) -> None:
        self.seen = False
        self._forget()

    def _forget(self) -> None:
        self._openings = 0
        self._first_ranks: set[tuple[str, str | None]] = set()
        self._joined = False
        """Whether some process had no rank 0, which takes MPI."""
        self._since_opening: set[str] = set()
        self._average: str | None = None

    def opening(self) -> None:
        if self._average is not None:
            self._forget()
        self._openings += 1
        self._since_opening.clear()

    def device(self, rank: int, host: str, process: str | None) -> None:
        if rank:
            self._joined |= (host, process) not in self._first_ranks
        elif not self.seen:
            self._first_ranks.add((host, process))
            self.step("devices")

    def average(self, figure: str) -> None:
        if figure != self._average:
            self.step("footer")
        self._average = figure

    def step(self, name: str) -> None:
        """A run takes each step once, so the second is that of a run that began earlier."""
        if name in self._since_opening and not self._joined:
            self.seen |= min(self._openings, len(self._first_ranks)) > 1
        self._since_opening.add(name)
