"""What a PyTorch job's log says about its ranks: where they ran, waited and ended."""

import re
import signal
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from commval import limits
from commval.evidence.job import RECEIVE, SEND, WORLD, Call, Ending, Group, Job, Trace
from commval.importers.input.host_labels import Source, SourceKind
from commval.importers.jobs.calls import call_site, has_one_size
from commval.words import clipped

_LONGEST_LINE = 4000
_MOST_TIMEOUTS = 64
_MOST_WRITERS = 65_536
_N = r"(\d{1,18})"
_RANK = r"(\d{1,6})"
_HOST = r"[A-Za-z0-9][\w.-]{0,252}"
_RANKS = r"([\d, ]{1,3900})"
_STAMP = re.compile(r"\[[EWI](\d?\d)(\d\d) (\d\d):(\d\d):(\d\d)")
# PG ID is the rank's own number for the group, and GUID the name that all its ranks share.
_GROUP = (
    r"\[PG (?:ID )?(?P<id>\d{1,9}) ?(?:PG GUID (?P<name>[^\s(]{1,128}))?"
    r"(?:\((?P<title>[^)]{0,128})\))? Rank (?P<rank>\d{1,6})\]"
)
_FINGERPRINT = re.compile(
    rf"Rank {_RANK} is running collective: CollectiveFingerPrint\(SequenceNumber={_N},? ?"
    r"OpType=(\w{1,40})(?:, TensorShape=\[([\d, ]{0,200})\], TensorDtypes=(\w{1,40}))?"
)
_FRAME = re.compile(r'File "([^"]{1,1000})", line (\d{1,9}), in (.{1,200})')
_FORCED = "forcefully exiting"
_CHAINED = ("During handling of the above", "The above exception was the direct")
_EXCEPTION = re.compile(r"[\w.]{0,200}(?:Error|Exception|Interrupt|Exit|Iteration)(?::|$)")


class _Timeout(NamedTuple):
    call: Call
    at: float
    seconds: float


class _Line(NamedTuple):
    text: str
    rank: int | None
    writer: "_Writer"


@dataclass
class _Writer:
    """What one source has said so far of a message that takes several lines."""

    fields: dict[str, str] = field(default_factory=dict)
    site: str | None = None
    is_chained: bool = False
    timeouts: list[_Timeout] = field(default_factory=list)
    """Those whose groups are yet to be named."""


class JobLog:
    def __init__(self) -> None:
        self.job = Job()
        self.lines = 0
        """How many it has understood."""
        self._writers: dict[tuple[Source, int | None], _Writer] = defaultdict(_Writer)
        self._timeouts: dict[int, list[_Timeout]] = defaultdict(list)
        self._largest_communicator = 0
        self._is_one_communicator = False
        self._communicator_places: dict[int, re.Match[str]] = {}

    @staticmethod
    def may_be_in(lines: list[str]) -> bool:
        """Searching many lines at once is far quicker than each by itself."""
        text = "\n".join(lines)
        return any(keyword in text for keyword, _, _ in _MESSAGES)

    def feed(self, line: str, source: Source, rank: int | None) -> None:
        """`rank` is the one in the line's prefix."""
        if len(self._writers) > _MOST_WRITERS:
            self._writers.clear()
        said = _Line(line[:_LONGEST_LINE], rank, self._writers[source, rank])
        if rank is not None:
            place = self.job.place(rank)
            if source.kind in (SourceKind.HOST, SourceKind.POD):
                place.host, place.writer = place.host or source.host, source.host
            self._read_traceback(said, rank)
        for keyword, pattern, read in _MESSAGES:
            if keyword in said.text and (found := pattern.search(said.text)):
                read(self, found, said)
                self.lines += 1

    def finish(self) -> Job:
        job = self.job
        # Only the communicator of all ranks numbers them as the job does.
        if self._is_one_communicator and self._largest_communicator >= len(job.ranks):
            job.size = self._largest_communicator
            for rank, found in self._communicator_places.items():
                place = job.place(rank)
                place.host, place.pid = found["host"], int(found["pid"])
                place.gpu = int(found["nvml"] or found["cuda"])
                place.pci_address = _pci_address(int(found["bus"], 16))
        for rank, timeouts in self._of_the_last_attempt().items():
            if not timeouts:
                job.timeouts.pop(rank, None)
                continue
            trace = job.timeouts.setdefault(rank, Trace())
            calls = [each.call for each in timeouts]
            by_group = {each.group: each for each in sorted(calls, key=lambda e: bool(e.name))}
            by_group.pop("", None)
            trace.pending = [*by_group.values()] or calls
            for call in trace.pending:
                trace.issued[call.group] = max(call.number, trace.issued.get(call.group, 0))
        return job

    def _of_the_last_attempt(self) -> dict[int, list[_Timeout]]:
        """The ranks of one hang time out within one timeout of each other."""
        timeouts = self._timeouts
        if not any(own[-1].at - own[0].at > own[-1].seconds for own in timeouts.values()):
            return timeouts
        since = max(own[-1].at - own[-1].seconds for own in timeouts.values())
        return {rank: [e for e in own if e.at >= since] for rank, own in timeouts.items()}

    def _read_traceback(self, line: _Line, rank: int) -> None:
        """PyTorch puts a rank before the lines of an exception that nothing caught."""
        if frame := _FRAME.match(line.text):
            line.writer.site = call_site([(frame[1], int(frame[2]), frame[3])]) or line.writer.site
        elif line.text.startswith(_CHAINED):
            line.writer.is_chained = True
        elif _EXCEPTION.match(line.text):
            # The first of a chain is the cause of the others, and so is an error of the GPU.
            known = self.job.endings.get(rank, Ending()).exception or ""
            if "CUDA error" in line.text or not (line.writer.is_chained or "CUDA error" in known):
                self._end(rank, exception=clipped(line.text, 500), site=line.writer.site)
            line.writer.is_chained = False
            self.lines += 1

    def _end(self, rank: int, **how: Any) -> None:
        self.job.endings[rank] = self.job.endings.get(rank, Ending())._replace(**how)

    def _read_timeout(self, found: re.Match[str], line: _Line) -> None:
        number, name, elements, milliseconds = found.groups()
        size = int(elements) if elements and has_one_size(name) else None
        call = Call("", int(number), name.lower(), size)
        timeout = _Timeout(call, _seconds(line.text), int(milliseconds) / 1e3)
        # The line with which a watchdog ends its rank has both the group and the call.
        if group := re.search(_GROUP, line.text[: found.start()]):
            self._add_in_group(group, line, [timeout])
            return
        line.writer.timeouts = [*line.writer.timeouts[-_MOST_TIMEOUTS:], timeout]
        if line.rank is not None:
            self._add_timeout(line.rank, timeout)

    def _read_group(self, found: re.Match[str], line: _Line) -> None:
        """The line after a timeout names its group. Several groups' lines may interleave."""
        waiting = line.writer.timeouts
        fitting = [each for each in waiting if each.call.number == int(found["number"])]
        self._add_in_group(found, line, fitting)
        if len({each.call for each in fitting}) == 1:
            waiting.remove(fitting[0])

    def _add_in_group(self, group: re.Match[str], line: _Line, one_of: list[_Timeout]) -> None:
        name = group["name"] or (WORLD if group["id"] == WORLD else "")
        rank = int(group["rank"]) if line.rank is None and name == WORLD else line.rank
        if rank is None or not (name and one_of):
            return
        self.job.groups.setdefault(name, Group(group["title"] or ""))
        call, calls = one_of[0].call._replace(group=name), {each.call for each in one_of}
        if len(calls) > 1:
            call = Call(name, call.number, "")
        # Sends and receives are numbered apart, and the log does not name their peers.
        if any(each.name in (SEND, RECEIVE, "coalesced") for each in calls):
            call = call._replace(number=0)
        self._add_timeout(rank, one_of[0]._replace(call=call))

    def _add_timeout(self, rank: int, timeout: _Timeout) -> None:
        self._timeouts[rank] = [*self._timeouts[rank][-_MOST_TIMEOUTS:], timeout]

    def _read_signal(self, found: re.Match[str], line: _Line) -> None:
        """Every rank that is alive logs this when another times out, of the default group alone."""
        rank, issued, done = int(found["rank"]), int(found["issued"]), max(int(found["done"]), 0)
        if found["id"] == WORLD:
            self.job.place(rank)
            if issued > done:
                self.job.timeouts[rank] = Trace({WORLD: issued}, [Call(WORLD, done + 1, "")])

    def _read_watchdogs_error(self, found: re.Match[str], line: _Line) -> None:
        if line.rank is not None and line.rank not in self.job.endings:
            self._end(line.rank, exception=clipped(found[1], 500))

    def _read_gil(self, found: re.Match[str], line: _Line) -> None:
        if line.rank is not None:
            self.job.holds_gil.add(line.rank)

    def _read_communicator(self, found: re.Match[str], line: _Line) -> None:
        size, rank = int(found["size"]), int(found["rank"])
        if self._largest_communicator < size <= limits.JOB_RANKS:
            self._largest_communicator, self._communicator_places = size, {}
            self._is_one_communicator = True
        if rank < size == self._largest_communicator:
            known = self._communicator_places.setdefault(rank, found)
            # Then there are several of that size, or the job has been restarted.
            self._is_one_communicator &= known["host"] == found["host"]

    def _read_field(self, found: re.Match[str], line: _Line) -> None:
        """Of torchrun's summary of the ranks that failed, or of a block of `fr_trace`."""
        line.writer.fields[found[1]] = found[2]

    def _read_exit(self, found: re.Match[str], line: _Line) -> None:
        known = line.writer.fields
        if ranks := re.match(rf"{_RANK} \(local_rank: {_RANK}\)", known.pop("rank", "")):
            place = self.job.place(int(ranks[1]))
            place.local_rank, place.pid = int(ranks[2]), int(found[2])
            if (host := known.get("host", "localhost")) != "localhost":
                place.host = host
            # What torchrun itself had to kill, it had first asked to stop.
            code = -signal.SIGTERM if known.get(found[2]) == _FORCED else int(found[1])
            self._end(int(ranks[1]), exit_code=code)

    def _read_forced_exit(self, found: re.Match[str], line: _Line) -> None:
        line.writer.fields[found[1]] = _FORCED

    def _read_fingerprints(self, found: re.Match[str], line: _Line) -> None:
        """With TORCH_DISTRIBUTED_DEBUG=DETAIL. They give ranks in the group, which is unnamed."""
        both = _FINGERPRINT.findall(line.text)
        for is_own, (rank, number, name, shape, dtype) in zip((True, False), both, strict=False):
            call = Call(WORLD, int(number), name.lower(), _product(shape), dtype or None)
            trace = Trace({WORLD: call.number}, [call])
            if is_own:
                self.job.checked[int(rank) if line.rank is None else line.rank] = trace
            # Rank 0 is the first of any group, so its numbers do not show that they are global.
            elif line.rank is None or line.rank == int(both[0][0]) > 0:
                self.job.checked.setdefault(int(rank), trace)

    def _read_barrier(self, found: re.Match[str], line: _Line) -> None:
        self.job.checked |= {rank: Trace() for rank in _numbers(found[1])}
        self.job.checked[0] = Trace({WORLD: 1}, [Call(WORLD, 1, "monitored_barrier")])

    def _read_analysis(self, found: re.Match[str], line: _Line) -> None:
        """`fr_trace` lists the ranks that should have been in a collective last."""
        known, members = line.writer.fields, _numbers(found[1])
        missing = set(_numbers(known.pop("missing ranks", "")))
        name, _, title = known.get("group info", WORLD).partition(":")
        number = _numbers(known.get("sequence number", ""), 2**63) or [1]
        call = Call(name, number[0], known.get("collective", "").rpartition(":")[2])
        self.job.groups[name] = Group(title, tuple(sorted(members)))
        for rank in members:
            trace = self.job.checked.setdefault(rank, Trace())
            trace.issued[name] = call.number - (rank in missing)
            trace.pending += [] if rank in missing or trace.pending[_MOST_TIMEOUTS:] else [call]

    def _read_culprit(self, found: re.Match[str], line: _Line) -> None:
        for rank in map(int, re.findall(rf"Culprit rank {_RANK}", line.text)):
            if (trace := self.job.checked.get(rank)) and trace.pending and "MISMATCH" in line.text:
                trace.pending[-1] = trace.pending[-1]._replace(name="something else")


def _numbers(text: str, below: int = limits.JOB_RANKS) -> list[int]:
    return [each for each in map(int, re.findall(_N, text)) if each < below]


def _product(shape: str) -> int | None:
    total = 1
    for each in _numbers(shape, 2**63):
        total *= each
    return total if shape else None


def _seconds(line: str) -> float:
    """The time of a line of PyTorch's, which has no year."""
    stamp = _STAMP.search(line)
    try:
        month, day, hour, minute, second = map(int, stamp.groups() if stamp else ())
        return datetime(2000, month, day, hour, minute, second, tzinfo=UTC).timestamp()
    except ValueError:
        return 0


def _pci_address(bus_id: int) -> str:
    return f"{bus_id >> 20:08X}:{bus_id >> 12 & 0xFF:02X}:{bus_id >> 4 & 0xFF:02X}"


_Reader = Callable[[JobLog, re.Match[str], _Line], None]
_TABLE: list[tuple[str, str, _Reader]] = [
    (
        "Watchdog caught",
        # Its [Rank N] is of whichever group timed out first in that process.
        rf"Watchdog caught collective operation timeout: WorkNCCL\(SeqNum={_N}, "
        rf"OpType=(\w{{1,40}}), (?:NumelIn={_N}, )?[^()]{{0,200}}Timeout\(ms\)={_N}",
        JobLog._read_timeout,
    ),
    (
        "[PG ",
        rf"{_GROUP}.{{0,80}}(?:detected by watchdog at work(?: sequence id)?"
        r"|Timeout at NCCL work): (?P<number>\d{1,18})",
        JobLog._read_group,
    ),
    (
        "Received a ",
        rf"{_GROUP} Received a (?:dump signal|global (?:timeout|dump signal)).{{0,200}}Last "
        r"enqueued NCCL work: (?P<issued>-?\d{1,18}), "
        r"last completed NCCL work: (?P<done>-?\d{1,18})",
        JobLog._read_signal,
    ),
    (
        "with exception: ",
        "thread terminated with exception: (CUDA .*)",
        JobLog._read_watchdogs_error,
    ),
    ("acquire GIL", "Could not acquire GIL within", JobLog._read_gil),
    (
        " - Init ",
        rf"(?P<host>{_HOST}):(?P<pid>\d{{1,9}}):\d+ \[\d+\] NCCL INFO .{{0,40}}"
        r"comm \S+ rank (?P<rank>\d{1,9}) nranks (?P<size>\d{1,9}) cudaDev (?P<cuda>\d{1,3}) "
        r"(?:nvmlDev (?P<nvml>\d{1,3}) )?busId (?P<bus>[0-9a-f]{1,12}) (?!parent)",
        JobLog._read_communicator,
    ),
    (
        "    : ",
        rf"^(host|rank) +: ({_HOST}(?: \(local_rank: \d+\))?)",
        JobLog._read_field,
    ),
    ("exitcode  :", rf"^exitcode +: (-?\d{{1,3}}) \(pid: {_N}\)", JobLog._read_exit),
    (_FORCED, rf"Unable to shutdown process {_N} via", JobLog._read_forced_exit),
    ("Detected mismatch", "Detected mismatch between collectives", JobLog._read_fingerprints),
    ("monitoredBarrier", rf"Ranks? {_RANKS} failed to pass monitoredBarrier", JobLog._read_barrier),
    ("sequence number: ", rf"(sequence number): {_N}", JobLog._read_field),
    ("group info: ", r"^(group info): (.{1,200})", JobLog._read_field),
    ("collective: ", r"^(collective): (.{1,80})", JobLog._read_field),
    ("missing ranks: ", rf"^(missing ranks): \{{{_RANKS}", JobLog._read_field),
    ("expected ranks: ", rf"^expected ranks: \{{{_RANKS}", JobLog._read_analysis),
    ("Culprit rank ", "^error msg: ", JobLog._read_culprit),
]
_MESSAGES = [(keyword, re.compile(pattern), read) for keyword, pattern, read in _TABLE]
