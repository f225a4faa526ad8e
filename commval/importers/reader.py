"""One pass over a file, which may hold any mix of tables, JSON documents and log lines."""

import re
from dataclasses import dataclass
from typing import BinaryIO

from commval.evidence.model import Fault, LoggedXid
from commval.evidence.nccl_log import NcclLog
from commval.importers.json_stream import JsonStream
from commval.importers.logs.failures import Failures, keywords_in
from commval.importers.nccl_tests.json_output import NcclTestsJson
from commval.importers.nccl_tests.text import NcclTestsText
from commval.importers.nvbandwidth.json_output import NvbandwidthJson
from commval.importers.nvbandwidth.text import NvbandwidthText
from commval.importers.nvloom.text import NvloomText
from commval.importers.runs import CopyRun, Runs, Sweep
from commval.importers.source import Batch, read_batches

_JSON_START = re.compile(r'(?:\[\s*)?\{\s*(?:"|$)')
# An item of the environment in nccl-tests' JSON, which a damaged document may expose as text.
_ENVIRONMENT = re.compile(r'"(?<![\w=:]")(?<!: ")[^"\s=]{1,200}=|^"[^"=]{1,200}=')


@dataclass
class Contents:
    sweeps: list[Sweep]
    copy_runs: list[CopyRun]
    failures: list[Fault]
    log: NcclLog | None
    """NCCL's log, where the file has no table that it belongs to."""
    xids: list[LoggedXid]


def read_contents(stream: BinaryIO) -> Contents:
    reader = _Reader()
    for batch in read_batches(stream):
        reader.feed(batch)
    return reader.finish()


class _Reader:
    def __init__(self) -> None:
        self._runs = Runs()
        self._failures = Failures()
        self._nccl_tests = NcclTestsText(self._runs)
        self._nvbandwidth = NvbandwidthText(self._runs)
        self._nvloom = NvloomText(self._runs)
        self._listeners = (
            NcclTestsJson(self._runs, self._failures.feed),
            NvbandwidthJson(self._runs, self._failures.feed),
        )
        self._json: JsonStream | None = None
        self._keywords: list[str] = []

    def feed(self, batch: Batch) -> None:
        self._keywords = keywords_in(batch.lines)
        for line in batch.lines:
            self._feed_piece(line, batch.continued)

    def _feed_piece(self, piece: str, continued: bool) -> None:
        json = self._json
        if json is not None:
            if (continued or json.in_document) and json.feed(piece if continued else f"\n{piece}"):
                return
            self._close_json()
        if continued:
            self._feed_text(piece, whole_line=False)
        elif piece[0] in "{[" and _JSON_START.match(piece):
            self._begin_json(piece)
        else:
            self._feed_text(piece)

    def finish(self) -> Contents:
        self._close_json()
        log = self._nccl_tests.finish()
        self._nvbandwidth.finish()
        self._nvloom.finish()
        sweeps, copy_runs = self._runs.sweeps, self._runs.copy_runs
        runs = [*sweeps, *copy_runs]
        failures = self._failures.faults(
            runs_ended=bool(runs) and all(run.ended for run in runs),
            runs_failed=any(sweep.out_of_bounds or sweep.missed_own_minimum for sweep in sweeps)
            or any(test.wrong_data for run in copy_runs for test in run.tests),
        )
        return Contents(sweeps, copy_runs, failures, log, list(self._failures.xids.values()))

    def _begin_json(self, line: str) -> None:
        json = self._json = JsonStream(self._listeners)
        if not json.feed(line):
            self._close_json()
        # A structured log's line may quote a failure.
        if not json.recognised and not json.in_document:
            self._feed_text(line, whole_line=False)

    def _feed_text(self, line: str, *, whole_line: bool = True) -> None:
        if '"' in line and _ENVIRONMENT.search(line):
            self._nccl_tests.shell.feed(line, private=True)
            return
        if self._keywords:
            self._failures.feed(line, self._keywords)
        if not whole_line or line[0] == '"':
            self._nccl_tests.shell.feed(line, private=True)
        elif not self._nccl_tests.feed(line) and not self._nvloom.feed(line):
            self._nvbandwidth.feed(line)

    def _close_json(self) -> None:
        if self._json is not None:
            self._json.close()
            self._json = None
