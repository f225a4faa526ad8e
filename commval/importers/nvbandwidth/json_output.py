"""What nvbandwidth prints with `--json` or `--format json`."""

import re
from collections.abc import Callable

from commval.importers.input import fields
from commval.importers.model.runs import CopyRun, CopyTest, Device, Runs, add_device
from commval.importers.nvbandwidth import testcases

_ROOT = "/nvbandwidth"
_TEST = f"{_ROOT}/testcases/*"
_ROW = f"{_TEST}/bandwidth_matrix/*"
_CELL = f"{_ROW}/*"
_DEVICES = f"{_ROOT}/GPU Device list/*"
_CONFIDENTIAL = f"{_ROOT}/bounceBufferConfComputeEnabled"
_VERSIONS = {f"{_ROOT}/version": "nvbandwidth", f"{_ROOT}/Driver Version": "driver"}
_DEVICE = re.compile(
    r"(?:Process +\d+ \((?P<process_host>\S+)\): device )?(?P<index>\d{1,4}): (?P<name>[^(]*)"
    r"(?:\((?P<bus>[\w:]+)\))?(?:: \((?P<host>\S+)\))?"
)
_FAILED_CHECK = "h_errorFlag == 0"
_LONGEST_TEXT = 1000


class NvbandwidthJson:
    wanted = frozenset(
        {
            *(_CELL, _DEVICES, _CONFIDENTIAL, *_VERSIONS, f"{_ROOT}/error", f"{_ROOT}/warning"),
            *(f"{_TEST}/{name}" for name in ("name", "status", "error", "bandwidth_description")),
        }
    )
    containers = frozenset({_TEST, _ROW})
    subtrees = frozenset[str]()

    def __init__(self, runs: Runs, on_error: Callable[[str], None]) -> None:
        self._runs = runs
        self._on_error = on_error
        self._reset()

    def _reset(self) -> None:
        self._run: CopyRun | None = None
        self._test = CopyTest("")
        self._status = ""
        self._row: list[float | None] = []

    def value(self, path: str, value: object) -> None:
        run = self._run = self._run or CopyRun()
        if path == _CELL:
            self._runs.spend("matrix cells")
            self._row.append(fields.figure(value))
            return
        text, key = str(value or "")[:_LONGEST_TEXT].strip(), path.rpartition("/")[2]
        if path in _VERSIONS:
            run.versions[_VERSIONS[path]] = text[:32]
        elif path == _DEVICES and (found := _DEVICE.match(text)):
            host = found["process_host"] or found["host"] or testcases.UNNAMED_HOST
            index, name = int(found["index"]), found["name"].strip()
            add_device(run, Device(len(run.devices), host, index, name, found["bus"]))
        elif key == "name":
            self._test.name = text[:100]
        elif key == "status":
            self._status = text.capitalize()
        elif key == "bandwidth_description":
            self._test.title = text
        elif key == "warning":
            testcases.read_warning(run, text)
        elif path == _CONFIDENTIAL and value is True:
            run.limit = testcases.CONFIDENTIAL
        elif key == "error" and (_FAILED_CHECK in text or testcases.WRONG_DATA in text):
            self._runs.spend("results")
            run.tests.append(CopyTest("the data check", wrong_data=text))
        elif key == "error" and text:
            run.damage = "nvbandwidth stopped with an error"
            self._on_error(" ".join(text.split()))

    def closed(self, path: str) -> None:
        if path == _ROW:
            self._runs.spend("matrix cells")
            self._test.cells.append(self._row)
            self._row = []
            return
        test, status = self._test, self._status
        self._test, self._status = CopyTest(""), ""
        if self._run is None or status == "Waived":
            return
        # A bidirectional test's three tables are run together; the total is last.
        columns = len(test.cells[0]) if test.cells else 0
        if "Total" in test.title and len(test.cells) == 3 * columns:
            test.cells = test.cells[-columns:]
        test.finished = status == "Passed" and bool(test.cells)
        self._runs.spend("results")
        self._run.tests.append(test)

    def end(self, *, whole: bool) -> bool:
        run = self._run
        if run is not None:
            run.ended = whole and bool(run.tests) and all(test.finished for test in run.tests)
            self._runs.add_copy_run(testcases.complete(run))
        self._reset()
        return run is not None
