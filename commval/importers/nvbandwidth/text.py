"""nvbandwidth's tables, from v0.1 on."""

import re

from commval.importers import fields
from commval.importers.runs import CopyRun, CopyTest, Device, Runs, add_device

UNNAMED_HOST = "unnamed-host"
SMALL_BUFFER = "smaller than the default buffer size"

_NAME = r"([a-z]{1,16}(?:_[a-z]{1,16}){2,12})"
_VERSION = re.compile(r"nvbandwidth Version: ?(\S{0,32})")
_DRIVER = re.compile(r"(?<!CUDA )Driver Version: ([\d.]{1,32})")
_DEVICE = re.compile(
    r"(?:Process (\d{1,9}) \((\S{1,253})\): device|\bDevice) (\d{1,4}): ([^(]{1,80})"
    r"(?:\(([\w:]{1,32})\))?"
)
_RUNNING = re.compile(rf"\bRunning {_NAME}\.$")
_TEST_NAME = re.compile(r"_(?:ce|sm|tma)$|^device_local_copy$")
_TITLE = re.compile(
    r"\b(?:(?:memcpy|multicast|memory latency|Device to Device Latency) .{0,100}\((?:GB/s|ns)\)"
    r"|Bisect benchmarking.{0,100})"
)
_SUM = re.compile(rf"(?:\bSUM|&&&& PERF) {_NAME}")
_ONE_WAY_OF_TWO = re.compile(r"\b(?:Read|Write)[12]\b")
_BISECT_LABEL = re.compile(r"(\d+) ?-> ?\d+")
_WRONG_DATA = "Invalid value when checking the pattern"


class NvbandwidthText:
    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._run: CopyRun | None = None
        self._table: CopyTest | None = None
        """The test whose rows are being read."""
        self._columns = 0
        self._previous = ""

    def feed(self, line: str) -> None:
        if self._table is not None and self._read_row(self._table, line):
            return
        line = " ".join(line[:1000].split())
        self._read_statement(line)
        self._previous = line

    def finish(self) -> None:
        run, self._run, self._table = self._run, None, None
        # "Device 0: ..." alone could be any CUDA program's.
        if run is not None and (run.tests or "nvbandwidth" in run.versions):
            run.ended = bool(run.tests) and all(test.finished for test in run.tests)
            self._runs.add_copy_run(run)

    def _current(self) -> CopyRun:
        if self._run is None:
            self._run = CopyRun()
        return self._run

    def _read_statement(self, line: str) -> None:
        if "nvbandwidth" in line and (version := _VERSION.search(line)):
            self.finish()
            self._current().versions["nvbandwidth"] = version[1]
        elif "evice " in line and (device := _DEVICE.search(line)):
            self._read_device(device)
        elif "Running" in line and (name := _RUNNING.search(line)) and _TEST_NAME.search(name[1]):
            self._add_test(name[1])
        elif ("(" in line or "Bisect" in line) and (title := _TITLE.search(line)):
            self._begin_table(title[0])
        elif _WRONG_DATA in line:
            self._open_test().wrong_data = line
        elif self._run is None:
            return
        elif total := _SUM.search(line):
            self._end_table(total[1])
        elif driver := _DRIVER.search(line):
            self._run.versions["driver"] = driver[1]
        elif SMALL_BUFFER in line:
            self._run.small_buffer = True

    def _read_device(self, found: re.Match[str]) -> None:
        process, host, index, name, bus = found.groups()
        rank = int(process or index)
        if self._run and (self._run.tests or (rank == 0 and self._run.devices)):
            if rank != 0:
                return
            self.finish()
        run = self._current()
        if host is None:
            host = run.devices[0].host if run.devices else self._host_above(run)
        if rank == len(run.devices):
            add_device(run, Device(rank, host, int(index), name.strip(), bus))

    def _host_above(self, run: CopyRun) -> str:
        """From v0.8 on, the host's name stands alone on the line before its devices."""
        last = self._previous.rpartition(" ")[2]
        named = "Version" not in self._previous and re.fullmatch(r"[\w.-]{1,253}", last)
        return last if named and "nvbandwidth" in run.versions else UNNAMED_HOST

    def _add_test(self, name: str) -> CopyTest:
        self._runs.spend("results")
        self._current().tests.append(test := CopyTest(name))
        self._table = None
        return test

    def _open_test(self) -> CopyTest:
        """A paste may begin below "Running"; the SUM line then gives the name."""
        tests = self._current().tests
        return tests[-1] if tests and not tests[-1].finished else self._add_test("")

    def _begin_table(self, title: str) -> None:
        test = self._open_test()
        if test.cells and not _ONE_WAY_OF_TWO.search(test.title):
            test = self._add_test("")
        test.title, test.cells = title, []
        self._table, self._columns = test, 0

    def _end_table(self, name: str) -> None:
        test, self._table = self._table, None
        if test is not None:
            test.name = test.name or re.sub(r"_(?:read[12]|write[12]|total)$", "", name)
            test.finished = bool(test.cells) and not _ONE_WAY_OF_TWO.search(test.title)

    def _read_row(self, test: CopyTest, line: str) -> bool:
        if test.title.startswith("Bisect"):
            line = _BISECT_LABEL.sub(r"\1", line)
        figures = fields.trailing_figures(line)
        if not self._columns:
            last = fields.whole(figures[-1]) if figures else None
            if last is None or last >= len(figures) or "SUM" in line:
                return False
            if figures[-last - 1 :] == [str(column) for column in range(last + 1)]:
                self._columns = last + 1
            return bool(self._columns)
        label, *cells = figures[-self._columns - 1 :] or [""]
        if len(cells) != self._columns or label != str(len(test.cells)):
            if len(figures) > 2 and self._run:
                self._run.damage = f"row {len(test.cells)} of {test.name or test.title} is garbled"
            return False
        self._runs.spend("matrix cells", len(cells))
        test.cells.append([fields.figure(cell) for cell in cells])
        return True
