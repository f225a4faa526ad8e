"""What nvbandwidth prints with `--format perf`: a line for each cell that has a figure."""

import re

from commval import limits
from commval.importers.input import fields
from commval.importers.model.runs import CopyRun, CopyTest, Runs

CELL = re.compile(r"&&&& PERF nvbandwidth/(\w{1,100})/GPU(\d{1,4})/GPU(\d{1,4}) (\S+) ?[-+]?(\S*)")
END = re.compile(r"&&&& nvbandwidth test (PASSED|FAILED)")


class PerfCells:
    def __init__(self, runs: Runs, run: CopyRun) -> None:
        self._runs, self._run = runs, run
        self._cells: dict[tuple[int, int], float | None] = {}
        self._test: CopyTest | None = None

    def add(self, found: re.Match[str]) -> None:
        name, place = found[1], (int(found[2]), int(found[3]))
        if self._test is None or self._test.name != name:
            self.close()
            self._runs.spend("results")
            self._test = CopyTest(name, title=f"({found[5][:8]})")
            self._run.tests.append(self._test)
        if place in self._cells:
            # A bidirectional test's three tables follow each other, and the total is last.
            self._test.title, self._cells = "Total (GB/s)", {}
        self._runs.spend("matrix cells")
        self._cells[place] = fields.figure(found[4])

    def close(self) -> None:
        test, cells = self._test, self._cells
        self._test, self._cells = None, {}
        if test is None:
            return
        rows, columns = (1 + max(place[axis] for place in cells) for axis in (0, 1))
        if "device_to_device" in test.name:
            rows = columns = min(max(rows, columns), limits.RANKS_PER_GROUP)
        self._runs.spend("matrix cells", max(0, rows * columns - len(cells)))
        test.cells = [[cells.get((row, at)) for at in range(columns)] for row in range(rows)]
        test.finished = True
