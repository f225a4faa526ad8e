"""One pass over a file, which may hold any mix of tables, JSON documents and log lines."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import BinaryIO

from commval import limits
from commval.evidence.model import Fault, LoggedXid
from commval.evidence.nccl_log import NcclLog
from commval.importers.input.json_stream import JsonStream, Listener
from commval.importers.input.source import Batch, read_batches
from commval.importers.logs.failures import Failures, keywords_in
from commval.importers.model.runs import CopyRun, Runs, Sweep
from commval.importers.nccl_tests.json_output import NcclTestsJson
from commval.importers.nccl_tests.text import NcclTestsText
from commval.importers.nvbandwidth.json_output import NvbandwidthJson
from commval.importers.nvbandwidth.text import NvbandwidthText
from commval.importers.nvloom.text import NvloomText
from commval.importers.status.machines import Machine
from commval.importers.status.reader import StatusReader

# Twice the hosts that clush runs on at once.
_MOST_OPEN_DOCUMENTS = 128
_JSON_START = re.compile(r'(?:\[\s*)?\{\s*(?:"|$)')
# An item of the environment in nccl-tests' JSON, which a damaged document may expose as text.
_ENVIRONMENT = re.compile(r'"(?<![\w=:]")(?<!: ")[^"\s=]{1,200}=|^"(?:(?!NVRM: )[^"=]){1,200}=')
_TABLE_START = re.compile(
    r"# (?:nccl-tests version|Collective test|nThread|Using dev)|nvbandwidth V"
)


@dataclass
class Contents:
    sweeps: list[Sweep]
    copy_runs: list[CopyRun]
    failures: list[Fault]
    log: NcclLog | None
    """NCCL's log, where the file has no table that it belongs to."""
    xids: list[LoggedXid]
    machines: list[Machine]
    notes: list[str]
    has_status: bool
    """Whether it holds a status dump or a log that we know, even one that shows nothing."""
    has_report: bool
    """Whether some of that is a status tool's."""
    apart: bool
    """Whether labels show that several hosts each ran a table of their own, as under pdsh."""


def read_contents(stream: BinaryIO) -> Contents:
    return contents_of(read_batches(stream))


def contents_of(batches: Iterable[Batch]) -> Contents:
    reader = _Reader()
    for batch in batches:
        reader.feed(batch)
    return reader.finish()


class _Tables:
    """The text tables of one host's output."""

    def __init__(self, runs: Runs) -> None:
        self.nccl_tests = NcclTestsText(runs)
        self._nvbandwidth = NvbandwidthText(runs)
        self._nvloom = NvloomText(runs)

    def feed(self, line: str) -> None:
        if not self.nccl_tests.feed(line) and not self._nvloom.feed(line):
            self._nvbandwidth.feed(line)

    def finish(self) -> NcclLog | None:
        log = self.nccl_tests.finish()
        self._nvbandwidth.finish()
        self._nvloom.finish()
        return log


class _Reader:
    def __init__(self) -> None:
        self._runs = Runs()
        self._failures = Failures()
        self._status = StatusReader(self._failures)
        self._tables = _Tables(self._runs)
        """Those that were begun last, which lines without tables of their own belong to."""
        self._tables_by_host: dict[str, _Tables] = {}
        self._host = ""
        self._raw = ""
        self._json: dict[str, JsonStream] = {}
        """By host, since a parallel shell mixes the lines of their documents."""
        self._lines: list[str] = []
        self._keywords: list[str] | None = None
        """Those in the batch's lines. Nobody looks for them inside a JSON document."""

    def feed(self, batch: Batch) -> None:
        self._lines, self._keywords = batch.lines, None
        for line, host, raw in zip(batch.lines, batch.hosts, batch.raw, strict=True):
            if not batch.continued:
                self._host, self._raw = host, raw
            self._feed_piece(line, batch.continued)

    def _feed_piece(self, piece: str, continued: bool) -> None:
        json = self._json.get(self._host)
        if json is not None:
            if (continued or json.in_document) and json.feed(piece if continued else f"\n{piece}"):
                return
            self._close_json(self._host)
        if continued:
            self._feed_text(piece, whole_line=False)
        elif piece[0] in "{[" and _JSON_START.match(piece):
            self._begin_json(piece)
        else:
            self._feed_text(piece)

    def finish(self) -> Contents:
        for host in list(self._json):
            self._close_json(host)
        logs = [each.finish() for each in self._tables_by_host.values() or [self._tables]]
        machines = self._status.finish()
        sweeps, copy_runs = self._runs.sweeps, self._runs.copy_runs
        runs = [*sweeps, *copy_runs]
        failures = self._failures.faults(
            runs_ended=bool(runs) and all(run.ended for run in runs),
            runs_failed=any(sweep.out_of_bounds or sweep.missed_own_minimum for sweep in sweeps)
            or any(test.wrong_data for run in copy_runs for test in run.tests),
        )
        return Contents(
            sweeps,
            copy_runs,
            failures,
            log=next(filter(None, logs), None),
            xids=self._failures.xids,
            machines=machines,
            notes=self._failures.notes,
            has_status=self._status.recognised or self._failures.recognised,
            has_report=self._status.recognised,
            apart=len(self._tables_by_host) > 1,
        )

    def _begin_json(self, line: str) -> None:
        if len(self._json) == _MOST_OPEN_DOCUMENTS:
            self._close_json(next(iter(self._json)))
        listeners: list[Listener] = [
            NcclTestsJson(self._runs, self._feed_error),
            NvbandwidthJson(self._runs, self._feed_error),
            *self._status.listeners(self._host),
        ]
        json = self._json[self._host] = JsonStream(listeners, self._feed_error)
        if not json.feed(line):
            self._close_json(self._host)
        # A structured log's line may quote a failure.
        if not json.recognised and not json.in_document:
            self._feed_text(line, whole_line=False)

    def _feed_text(self, line: str, *, whole_line: bool = True) -> None:
        if '"' in line and _ENVIRONMENT.search(line):
            self._tables.nccl_tests.shell.feed(line, private=True)
            return
        whole_line = whole_line and line[0] != '"'
        host = self._host
        if whole_line and self._status.feed(line, host, self._raw):
            return
        if self._keywords is None:
            self._keywords = keywords_in(self._lines)
        if self._keywords:
            # A quoted log has its line ends escaped, and each of its lines stands by itself.
            for each in line.split("\\n"):
                self._failures.feed(each, self._keywords, host, self._raw)
        tables = self._tables_of(host, line) if host else self._tables
        if whole_line:
            tables.feed(line)
        else:
            tables.nccl_tests.shell.feed(line, private=True)

    def _tables_of(self, host: str, line: str) -> _Tables:
        """In one job, every host logs and only one prints the table."""
        known = self._tables_by_host
        if host not in known and len(known) < limits.GROUPS and _TABLE_START.match(line):
            self._tables = known[host] = _Tables(self._runs) if known else self._tables
        return known.get(host, self._tables)

    def _feed_error(self, message: str) -> None:
        for line in message.splitlines():
            self._failures.feed(line, host=self._host)

    def _close_json(self, host: str) -> None:
        self._json.pop(host).close()
