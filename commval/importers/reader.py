"""One pass over a file, which may hold any mix of tables, JSON documents and log lines."""

import io
import re
from collections.abc import Iterable, Mapping
from typing import BinaryIO

from commval.importers.groups import Contents
from commval.importers.input.host_labels import HostLabels, Source, SourceKind
from commval.importers.input.json_stream import JsonStream
from commval.importers.input.source import Batch, read_batches
from commval.importers.jobs.ras import RasJson, RasText, place_processes
from commval.importers.logs.failures import keywords_in
from commval.importers.nccl_tests.json_output import NcclTestsJson
from commval.importers.nccl_tests.text import NcclTestsText
from commval.importers.nvbandwidth.json_output import NvbandwidthJson
from commval.importers.nvbandwidth.text import NvbandwidthText
from commval.importers.nvloom.text import NvloomText
from commval.importers.parser import Found, Parser
from commval.importers.status.bug_report import BugReport
from commval.importers.status.dcgmi import Dcgmi
from commval.importers.status.evidence import gaps
from commval.importers.status.ibstat import Ibstat
from commval.importers.status.imex import ImexCtl
from commval.importers.status.mig import Mig
from commval.importers.status.mlxlink import Mlxlink
from commval.importers.status.perftest import Perftest
from commval.importers.status.smi_nvlink import SmiNvlink
from commval.importers.status.smi_query import SmiQuery
from commval.importers.status.smi_topo import SmiTopo

PARSERS: tuple[type[Parser], ...] = (
    BugReport,
    Ibstat,
    Mlxlink,
    Perftest,
    SmiNvlink,
    Dcgmi,
    ImexCtl,
    SmiQuery,
    SmiTopo,
    Mig,
    RasText,
    NcclTestsText,
    NvloomText,
    NvbandwidthText,
    NcclTestsJson,
    NvbandwidthJson,
    RasJson,
)
"""Every importer, in the order in which they are offered a line and are finished."""

_OPENING = re.compile("|".join(kind.opening for kind in PARSERS if kind.opening))
_PROGRAMS = "|".join(kind.programs for kind in PARSERS if kind.programs)
_JOB_TEXTS = [kind for kind in PARSERS if kind.whole_job and kind.opening]
# Twice the hosts that clush runs on at once.
_MOST_OPEN_DOCUMENTS = 128
_JSON_START = re.compile(r'(?:\[\s*)?\{\s*(?:"|$)')
# An item of the environment in nccl-tests' JSON, which a damaged document may expose as text.
_ENVIRONMENT = re.compile(
    r'(?:"(?<![\w=:(]")(?<!: ")[^"\s=]{1,200}|^"(?:(?!NVRM: )[^"=]){1,200})=(?:[^"\\]|\\.)*+"?'
)


def read_contents(stream: BinaryIO) -> Contents:
    files = Files()
    files.read(stream, Source())
    return files.finish()


class Files:
    """Reads files that belong together."""

    def __init__(self) -> None:
        self._reader, self._labels = _Reader(), HostLabels(_OPENING.pattern, _PROGRAMS)

    def read(self, stream: BinaryIO, writer: Source) -> bool:
        """`writer` is the source of the lines that name no host. True if any was understood."""
        before = self._reader.understood
        try:
            for batch in read_batches(stream, self._labels):
                if writer.host:
                    known = {e: e if e.host else writer for e in set(batch.sources)}
                    batch.sources[:] = [known[each] for each in batch.sources]
                self._reader.feed(batch)
        finally:
            self._reader.close_documents()
            self._labels.end_file()
        return self._reader.understood > before

    def finish(self) -> Contents:
        contents = self._reader.finish()
        examined = [*(e.host for e in contents.machines), *(e.node or "" for e in contents.xids)]
        contents.pods = self._labels.pods(contents.hosts(), examined)
        return contents


def read_printed(texts: Iterable[tuple[str, str]], names: Mapping[str, str]) -> Contents:
    """Reads what known hosts printed, given as (host, text).

    No prefix overrules the host but one of `names`, which gives the host that each stands for.
    """
    reader = _Reader()
    for host, text in texts:
        stream = io.BytesIO(f"\n{text}".encode(errors="replace"))
        for batch in read_batches(stream, HostLabels(_OPENING.pattern, _PROGRAMS)):
            sources = {
                e: Source(names.get(e.host, host), SourceKind.HOST) for e in {*batch.sources}
            }
            reader.feed(batch._replace(sources=[sources[each] for each in batch.sources]))
    return reader.finish(exit_status_known=True)


class _Reader:
    def __init__(self) -> None:
        self._found = Found()
        self._source = Source()
        self._latest = {kind: kind(self._found, Source()) for kind in _JOB_TEXTS}
        """Of each job's parsers, the one that gets the lines of hosts without their own."""
        self._offered: dict[Source, list[Parser]] = {}
        """A cache of the parsers that get each source's lines."""
        self._json: dict[Source, JsonStream] = {}
        self._lines: list[str] = []
        self._keywords: list[str] | None = None
        """Those in the batch's lines. Nobody looks for them inside a JSON document."""
        self._rank: int | None = None
        self._taken = 0

    @property
    def understood(self) -> int:
        """Rises with each line or document that means something."""
        return self._taken + self._found.job_log.lines

    def feed(self, batch: Batch) -> None:
        self._lines, self._keywords = batch.lines, None
        self._offered.clear()
        of_a_job = not batch.continued and self._found.job_log.may_be_in(batch.lines)
        for line, source, rank in zip(batch.lines, batch.sources, batch.ranks, strict=True):
            if not batch.continued:
                self._source, self._rank = source, rank
            if of_a_job or rank is not None:
                self._found.job_log.feed(line, source, rank)
            if self._json and self._continue_json(line, continued=batch.continued):
                continue
            if batch.continued:
                self._feed_text(line, whole_line=False)
            elif line[0] in "{[" and _JSON_START.match(line):
                self._begin_json(line)
            else:
                self._feed_text(line, whole_line=line[0] != '"')

    def close_documents(self) -> None:
        for source in list(self._json):
            self._close_json(source)

    def finish(self, *, exit_status_known: bool = False) -> Contents:
        found = self._found
        self.close_documents()
        job = found.job_log.finish()
        place_processes(job)
        found.failures.place_ranks(job.places)
        parsers = dict.fromkeys([*found.parsers.values(), *self._latest.values()])
        for parser in sorted(parsers, key=lambda each: PARSERS.index(type(each))):
            parser.finish()
        machines = found.machines.with_readings()
        sweeps, copy_runs = found.runs.sweeps, found.runs.copy_runs
        runs = [*sweeps, *copy_runs]
        failures = found.failures.faults(
            runs_ended=(bool(runs) or exit_status_known) and all(run.ended for run in runs),
            runs_failed=any(sweep.out_of_bounds or sweep.missed_own_minimum for sweep in sweeps)
            or any(test.wrong_data for run in copy_runs for test in run.tests),
        )
        return Contents(
            sweeps,
            copy_runs,
            failures=[*failures, *gaps(machines)],
            log=found.log,
            xids=found.failures.xids,
            machines=machines,
            job=job,
            gpu_lists=[(source.host, each) for source, each in found.gpu_lists.items()],
            notes=found.failures.notes,
            has_status=found.has_report or found.failures.recognised,
            has_report=found.has_report,
            apart=len(
                {source for kind, source in found.parsers if kind in self._latest and source.label}
            )
            > 1,
        )

    def _feed_text(self, line: str, *, whole_line: bool) -> None:
        secret = '"' in line and _ENVIRONMENT.search(line)
        if secret or not whole_line:
            for parser in self._parsers():
                parser.feed_quoted(line)
        elif self._is_status(line):
            self._found.has_report = True
            return
        if self._keywords is None:
            self._keywords = keywords_in(self._lines)
        if self._keywords:
            # A quoted log has its line ends escaped, and each of its lines stands by itself.
            for each in (_ENVIRONMENT.sub("", line) if secret else line).split("\\n"):
                failures = self._found.failures
                self._taken += failures.feed(each, self._source, self._keywords, self._rank)

    def _is_status(self, line: str) -> bool:
        """Offers the line to the parsers. True if a status tool's took it, and not a job's."""
        if _OPENING.match(line):
            self._open(line)
        of_nccl = "NCCL " in line
        for parser in self._parsers():
            if (parser.whole_job or not of_nccl) and parser.feed(line):
                self._taken += 1
                return not parser.whole_job
        return False

    def _open(self, line: str) -> None:
        parsers = self._found.parsers
        for kind in PARSERS:
            key = kind, self._owner(kind)
            if key in parsers or not (kind.opening and re.match(kind.opening, line)):
                continue
            if not kind.whole_job:
                self._found.parser(*key)
            elif key[1].host:
                # The first host with a table takes over the log that came before it.
                if not self._latest[kind].source.host:
                    parsers[key] = self._latest[kind]
                self._latest[kind] = self._found.parser(*key)
                self._latest[kind].source = key[1]
            self._offered.clear()

    def _owner(self, kind: type[Parser]) -> Source:
        if kind.untangles_tasks:
            return Source(self._source.label, SourceKind.HOST)
        return self._source._replace(stream="") if kind.whole_job else self._source

    def _parsers(self) -> list[Parser]:
        if self._source not in self._offered:
            own, latest = self._found.parsers, self._latest
            # A host with a run of its own adds no rows to another's.
            if any((kind, self._owner(kind)) in own for kind in latest):
                latest = {kind: each for kind, each in latest.items() if not each.source.host}
            parsers = (own.get((kind, self._owner(kind)), latest.get(kind)) for kind in PARSERS)
            self._offered[self._source] = list(filter(None, parsers))
        return self._offered[self._source]

    def _begin_json(self, line: str) -> None:
        if len(self._json) == _MOST_OPEN_DOCUMENTS:
            self._close_json(next(iter(self._json)))
        json = self._json[self._source] = JsonStream(PARSERS, self._found, self._source)
        if not json.feed(line):
            self._close_json(self._source)
        # A structured log's line may quote a failure.
        if not json.recognised and not json.in_document:
            self._feed_text(line, whole_line=False)

    def _continue_json(self, piece: str, *, continued: bool) -> bool:
        """Whether the piece belongs to its source's document. If not, that has ended."""
        if json := self._json.get(self._source):
            if (continued or json.in_document) and json.feed(piece if continued else f"\n{piece}"):
                return True
            self._close_json(self._source)
        return False

    def _close_json(self, source: Source) -> None:
        json = self._json.pop(source)
        json.close()
        self._taken += json.recognised
