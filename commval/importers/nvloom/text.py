"""nvloom's output, from 1.0 on."""

import re

from commval.api.model import Direction, Engine
from commval.importers.input import fields
from commval.importers.model.runs import (
    SEPARATE_REPEATS,
    CopyRun,
    CopyTest,
    Device,
    PairCopy,
    Runs,
    add_device,
    check_limit,
)
from commval.importers.nvloom.racks import by_rack
from commval.units import MIB

_DEFAULT_BUFFER = 512 * MIB
_NAME = r"([a-z][a-z0-9]{0,15}(?:_[a-z0-9]{1,16}){1,14})"
_VERSION = re.compile(r"\bnvloom_cli (\d{1,4}\.[\w.-]{1,24})$")
_DEVICE = re.compile(
    r"Process (\d{1,9}) \((\S{1,253})\): device (\d{1,4}): ([^(;]{1,80})"
    r"(?:\(([\w:.]{1,32})\))?; rackGuid: ?(\S{0,64})"
)
_BUFFER = re.compile(r"Buffer size: (\d{1,15}) (MiB|bytes)")
_DRIVER = re.compile(r"Driver version: ([\d.]{1,32})")
_RUNNING = re.compile(rf"\bRunning {_NAME}$")
# 1.0 prints MinBW and no unit.
_SUMMARY = re.compile(
    rf"\b(Min|Avg|Med|Max|Total)(?:BW)? {_NAME} (N/A|[\d.]+)(?: ([KMGT]B/s|ns))?$"
)
_ITS_OWN_NAME = re.compile(
    r"(?:device|egm)_to_(?:device|egm)_(?:unidir|bidir|read|write)|^(?:multicast|latency|bisect)_"
)
_REPEAT = re.compile(r"_iter_\d+$")
_PAIR_TEST = re.compile(
    r"(?:pairwise_)?device_to_device_(?:unidir_|(?P<both>bidir_))?"
    r"(?P<direction>read|write)_(?P<engine>ce|sm|tma|cft)"
)
_WRONG_DATA = re.compile(r"ASSERT in expression 0 == copy\.dst->check\(")
_GBPS = {"KB/s": 1e-6, "MB/s": 1e-3, "TB/s": 1e3}
_MARKS = ("nvloom_cli ", "rackGuid", "Running ", "Min", "Avg", "Med", "Max", "Total", "->check(")
_ANY_MARK = re.compile("|".join(map(re.escape, _MARKS)))


class NvloomText:
    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._run: CopyRun | None = None
        self._racks: list[str] = []
        self._repeats: dict[str, list[CopyTest]] = {}
        self._test: CopyTest | None = None
        """The test that has begun and not ended."""
        self._columns = 0

    def feed(self, line: str) -> bool:
        """Returns whether the line was surely nvloom's."""
        if self._run is None and not _ANY_MARK.search(line):
            return False
        if self._test is not None and self._read_row(self._test, line):
            return True
        return self._read_statement(" ".join(line[:1000].split()))

    def finish(self) -> None:
        self._end_test()
        run, racks = self._run, self._racks
        self._run, self._racks, self._repeats = None, [], {}
        if run is not None:
            run.ended = bool(run.tests) and all(test.finished for test in run.tests)
            for part in by_rack(run, racks):
                self._runs.add_copy_run(part)

    def _current(self) -> CopyRun:
        if self._run is None:
            self._run = CopyRun(tool="nvloom", buffer_size=_DEFAULT_BUFFER)
        return self._run

    def _read_statement(self, line: str) -> bool:
        if version := _VERSION.search(line):
            self.finish()
            self._current().versions["nvloom"] = version[1]
        elif "rackGuid" in line and (device := _DEVICE.search(line)):
            self._read_device(device)
        elif (running := _RUNNING.search(line)) and _ITS_OWN_NAME.search(running[1]):
            self._begin_test(running[1])
        elif (summary := _SUMMARY.search(line)) and _ITS_OWN_NAME.search(summary[2]):
            self._read_summary(*summary.groups())
        elif _WRONG_DATA.search(line):
            (self._test or self._begin_test("the data check")).wrong_data = line
        elif self._run is not None:
            return self._read_remark(self._run, line)
        else:
            return False
        return True

    def _read_remark(self, run: CopyRun, line: str) -> bool:
        if buffer := _BUFFER.search(line):
            run.buffer_size = int(buffer[1]) * (MIB if buffer[2] == "MiB" else 1)
            run.buffer_assumed = False
        elif driver := _DRIVER.search(line):
            run.versions["driver"] = driver[1]
        elif "block count override" in line:
            run.limit = "--blockCount"
        elif "are sharing the same GPU" in line:
            run.shares_gpus = True
        elif "testcase WAIVED" in line:
            self._test = None
        else:
            return False
        return True

    def _read_device(self, found: re.Match[str]) -> None:
        rank, host, index, name, bus, rack = found.groups()
        if int(rank) == 0 and self._run and (self._run.devices or self._run.tests):
            self.finish()
        run = self._current()
        if int(rank) == len(run.devices):
            add_device(run, Device(int(rank), host, int(index), name.strip(), bus))
            self._racks.append(rack)

    def _begin_test(self, name: str) -> CopyTest:
        self._end_test()
        self._current()
        test = self._test = CopyTest(_REPEAT.sub("", name))
        if kind := _PAIR_TEST.fullmatch(test.name):
            test.pairs = PairCopy(
                Direction(kind["direction"]),
                Engine.COPY_ENGINE if kind["engine"] == "ce" else Engine.KERNEL,
                rows_send=False,  # The column is the source, whichever end issues the copy.
                two_way=bool(kind["both"]),
                summed=bool(kind["both"]),
                unusual=kind["engine"] in ("tma", "cft"),
            )
        self._columns = 0
        return test

    def _read_row(self, test: CopyTest, line: str) -> bool:
        """Only pair matrices are kept. The summary gives any other table's worst cell."""
        figures = fields.trailing_figures(line)
        if test.pairs is None or len(figures) < 2:
            return False
        run = self._current()
        if not self._columns:
            self._columns = fields.count_columns(figures)
            return bool(self._columns)
        label, *cells = figures[-self._columns - 1 :]
        if len(cells) != self._columns or label != str(len(test.cells)):
            run.damage = run.damage or f"row {len(test.cells)} of {test.name} is garbled"
        elif len(test.cells) < self._columns:
            if len(self._repeats.get(test.name, ())) < SEPARATE_REPEATS:
                self._runs.spend("matrix cells", len(cells))
            check_limit("matrix cells", len(cells) * (len(test.cells) + 1))
            test.cells.append([fields.figure(cell) for cell in cells])
        return True

    def _read_summary(self, statistic: str, name: str, value: str, unit: str | None) -> None:
        test = self._test
        if test is None or test.name != name:
            if name in self._repeats:
                return  # The rest of its summary, or a wrapper's echo of it.
            test = self._begin_test(name)
        if unit == "ns" and statistic != "Max":
            return
        if not test.cells:
            test.summary_only = test.pairs is not None
            worst = statistic == "Min" or unit == "ns"
            test.cells = [[fields.figure(value)]] if worst else []
        scale = _GBPS.get(unit or "", 1)
        test.cells = [[cell and round(cell * scale, 6) for cell in row] for row in test.cells]
        if unit == "TB/s":
            test.pairs = None  # Two decimals of that cannot show a lost link.
        test.title, test.finished = f"({unit or 'GB/s'})", True
        self._end_test()

    def _end_test(self) -> None:
        test, self._test = self._test, None
        if test is None:
            return
        earlier = self._repeats.setdefault(test.name, [])
        if len(earlier) < SEPARATE_REPEATS or not earlier[-1].absorb(test):
            self._runs.spend("results")
            if len(earlier) >= SEPARATE_REPEATS:
                self._runs.spend("matrix cells", sum(map(len, test.cells)))
            earlier.append(test)
            self._current().tests.append(test)
