"""Picks out the lines that say what went wrong. The judge says what they mean."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from commval.evidence.job import Place
from commval.evidence.model import Fault, FaultKind, LoggedXid
from commval.importers.input.host_labels import (
    Source,
    SourceKind,
    is_placeholder,
    quoted_source,
    unfolded,
)
from commval.importers.logs.routine import ROUTINES, match_routine
from commval.judge import match_message, signature_keywords, xid_rule, xids_in
from commval.judge.advice.mentions import reported
from commval.judge.advice.signatures import may_report_a_fault, signatures
from commval.judge.advice.xids import RELAYED_KEYWORDS, relayed_xid
from commval.report.model import FindingKind
from commval.words import clipped

NOT_READ = "status-not-read"
"""The cause for status that may show a fault, and could not be read."""
_MOST_FAILURES = 1024
_MOST_HOSTS = 4096
_MOST_XIDS = 8192
_MOST_LINES = 16
_LONGEST_EXCERPT = 1000
_CONTEXT_BEFORE = 300

# Lines that only show that a run died, most telling first.
_WARNING = "nccl warn"
_NO_SYMPTOM = "(?!s? (?:check|handl|count))"
_SYMPTOMS = {word: re.compile(re.escape(word) + _NO_SYMPTOM, re.IGNORECASE) for word in (
    "test nccl failure", "test cuda failure", "test timeout", "invalid number of gpus",
    " in expression ", "error: testcase", "error: invalid arguments", "nccl error", "cuda error",
    "segmentation fault", "traceback (most recent", ": test failure", "exited on signal",
    "mpirun detected that", "prterun detected that", "mpi_abort was invoked", "srun: error",
    "*** process received signal", _WARNING,
)}  # fmt: skip
_IN_DOUBT = (
    "A line holds a fault's message, and does not show whether that fault happened.",
    "If it did, give the tool's own line with nothing before it. If not, leave this line out.",
)
_XID = "xid ("
_ROUTINE = tuple(word for row in ROUTINES for word in row.keywords)
_KEYWORDS = sorted({*signature_keywords(), *_SYMPTOMS, *_ROUTINE, _XID, *RELAYED_KEYWORDS})
_LONGEST_WORDS = {keyword: max(keyword.split(), key=len) for keyword in _KEYWORDS}
_HOST = r"([A-Za-z0-9][\w.-]{0,252})"
# A rank knows its host better than whatever collected its output.
_RANKS_HOST = re.compile(rf"^{_HOST}(?:: Test |:\d+:\d+ \[)| on {_HOST}, rank = \d")
_ABOUT_HOSTS = re.compile(r"(?:pdsh@\S{1,253}|clush): ([\w.,\[\]-]{1,1000})")


def keywords_in(lines: list[str]) -> list[str]:
    """Searching many lines at once is far quicker than each by itself, and most hold nothing."""
    folded = "\n".join(lines).lower()
    # A log repeats its words, so they are far less to search than its lines.
    words = " ".join(set(folded.split()))
    return [each for each, word in _LONGEST_WORDS.items() if word in words and each in folded]


def _around(keywords: Sequence[str], line: str) -> Iterator[str]:
    """Excerpts of a long line, so that each keyword is in one with its context."""
    folded, start = line.lower(), 0
    found = dict.fromkeys(keywords, -1)
    while True:
        found = {w: at if at >= start else folded.find(w, start) for w, at in found.items()}
        if not (found := {word: at for word, at in found.items() if at >= 0}):
            return
        first = max(0, min(found.values()) - _CONTEXT_BEFORE)
        yield line[first : first + _LONGEST_EXCERPT]
        start = first + _LONGEST_EXCERPT - _CONTEXT_BEFORE


def _bare_xid(number: int, line: str) -> Fault:
    return Fault(
        kind=FaultKind.GAP,
        message=f"A tool reports Xid {number} by its number alone, and it may be a fault.",
        next_step="Analyze the kernel log of that GPU's node, in place of this line.",
        log_excerpt=line,
    )


class Failures:
    def __init__(self) -> None:
        self._known: dict[tuple[str, str], Fault] = {}
        """By cause and, where each host that reports it is at fault by itself, by host."""
        self._reporters: dict[str, dict[int, str]] = defaultdict(dict)
        """By cause, the ranks that reported it, and the hosts that their lines were under."""
        self._symptoms: dict[str, str] = {}
        self._xids: dict[object, dict[object, LoggedXid]] = {}
        """Apart by what they mean, so that no flood of harmless ones hides a fault."""
        self._first_writers: dict[str, str] = {}
        self._gap: Fault | None = None
        self._relayed: list[Fault] = []
        """The first Xid that is given by its number alone."""
        self._notes: dict[str, str] = {}
        self.recognised = False
        """Whether any line was the driver's or one of its services'."""

    def feed_all(self, text: str, source: Source) -> bool:
        return sum(self.feed(line, source) for line in text.splitlines()) > 0

    def feed(
        self,
        line: str,
        source: Source,
        keywords: Sequence[str] = _KEYWORDS,
        rank: int | None = None,
    ) -> bool:
        """Reads a line that a tool printed. True if it has a known meaning."""
        if len(line) <= _LONGEST_EXCERPT:
            return self._read(line, source, keywords, rank, is_cut=False)
        parts = _around(keywords, line)
        return sum(self._read(each, source, keywords, rank, is_cut=True) for each in parts) > 0

    def _read(
        self, line: str, source: Source, keywords: Sequence[str], rank: int | None, *, is_cut: bool
    ) -> bool:
        folded, line = line.lower(), line.strip()
        hits = tuple(keyword for keyword in keywords if keyword in folded)
        if not hits:
            return False
        host = self._host(line, source, of_xid=_XID in hits)
        if _XID in hits and (xid := next(xids_in(line), None)):
            self.add_xid(xid, host)
        elif signature := match_message(line, hits, of_a_job=True):
            self.add(signature.name, line, host)
            if rank is not None:
                self._reporters[signature.name][rank] = host
        elif routine := match_routine(line):
            self._clear(routine.clears, host)
            if routine.note:
                # What a cut leaves of a Secret is found only at the start of a text.
                self.note(routine.note, f"{routine.note}{'.' if is_cut else f': {line}'}")
        elif RELAYED_KEYWORDS.intersection(hits) and (number := relayed_xid(line)):
            self._relayed = self._relayed or [_bare_xid(number, line)]
        elif may_report_a_fault(line, hits):
            self.add_gap(*_IN_DOUBT, excerpt=line)
        else:
            for keyword in hits:
                if keyword in _SYMPTOMS and any(reported(_SYMPTOMS[keyword], line)):
                    self._symptoms.setdefault(keyword, line)
            return False
        self.recognised = True
        return True

    def _host(self, line: str, source: Source, *, of_xid: bool) -> str:
        if found := _RANKS_HOST.search(line):
            return found[1] or found[2]
        if found := _ABOUT_HOSTS.match(line):
            return found[1]
        source = quoted_source(line, source)
        if source.kind is not SourceKind.TASK:
            return source.host
        if not (of_xid and ("NVRM: " in line or "nvswitch" in line)):
            return ""
        # Several tasks on one host print the same kernel log.
        if len(self._first_writers) < _MOST_XIDS:
            self._first_writers.setdefault(line, source.host)
        return self._first_writers.get(line, source.host)

    def add_warning(self, message: str, source: Source) -> None:
        """Reads one of NCCL's warnings that is given without the prefix of its log."""
        if not self.feed_all(message, source):
            self._symptoms.setdefault(_WARNING, clipped(message, _LONGEST_EXCERPT))

    def note(self, topic: str, text: str) -> None:
        self._notes.setdefault(topic, clipped(text, _CONTEXT_BEFORE))

    def add_gap(self, message: str, next_step: str, excerpt: str | None = None) -> None:
        """Keeps a file from passing, where no failure has a known cause. The longest is shown."""
        message = clipped(message, _LONGEST_EXCERPT)
        if self._gap is None or len(message) > len(self._gap.message):
            self._gap = Fault(
                kind=FaultKind.GAP, message=message, next_step=next_step, log_excerpt=excerpt
            )

    @property
    def notes(self) -> list[str]:
        return list(self._notes.values())

    @property
    def xids(self) -> list[LoggedXid]:
        return [xid for kept in self._xids.values() for xid in kept.values()]

    def add_xid(self, xid: LoggedXid, host: str) -> None:
        rule = xid_rule(xid)
        for node in unfolded(host) or [""]:
            key = node, xid.pci_address, xid.xid, xid.link, rule.name
            kept = self._xids.setdefault((rule.kind, rule.echo), {})
            if key not in kept and len(kept) < _MOST_XIDS:
                kept[key] = xid.model_copy(update={"node": node or None})

    def add(self, cause: str, line: str, label: str, gpu: int | None = None) -> None:
        """Keeps a failure whose cause is known, by the name of its signature."""
        signature = signatures()[cause]
        each_alone = signature.points_at_reporter and not signature.spreads
        named = signature.gpus_in(line) if gpu is None else [[gpu]]
        for host in unfolded(label) or [""]:
            has_room = len(self._known) < _MOST_FAILURES or (cause, host) in self._known
            key = cause, host if each_alone and has_room else ""
            if key not in self._known:
                self._known[key] = Fault(
                    kind=FaultKind.ERROR, message=line, log_excerpt=line, cause=cause, gpus=named
                )
            fault = self._known[key]
            excerpt = f"{fault.log_excerpt}\n{line}"
            # A parser's own lines, and those of checks without an answer, each name another part.
            stands_alone = not signature.keywords or signature.explains_nothing
            is_new = stands_alone or any(each not in fault.gpus for each in named)
            if (
                is_new
                and line not in (fault.log_excerpt or "")
                and excerpt.count("\n") < _MOST_LINES
            ):
                fault.gpus, fault.log_excerpt = fault.gpus + named, excerpt
            if host and len(fault.nodes) < _MOST_HOSTS and host not in fault.nodes:
                fault.nodes.append(host)

    def place_ranks(self, places: Mapping[int, Place]) -> None:
        """Puts what ranks said about their own GPUs down to their hosts, if all those are known."""
        for cause, labels in self._reporters.items():
            hosts = {places[rank].host or "" for rank in labels if rank in places}
            row = signatures()[cause]
            # One node's log may hold only the echo of another's fault.
            if not row.points_at_reporter or row.echo or "" in hosts:
                continue
            for key in [each for each in self._known if each[0] == cause]:
                fault = self._known[key]
                others = set(fault.nodes) - (set(labels.values()) - hosts)
                fault.nodes = [e for e in fault.nodes if e in others and not is_placeholder(e)]
                if not fault.nodes:
                    del self._known[key]
                    for host in sorted(hosts):
                        self.add(cause, fault.message, host)

    def _clear(self, causes: list[str], host: str) -> None:
        for key in self._known.keys() & product(causes, (host, "")):
            fault = self._known[key]
            fault.nodes = [node for node in fault.nodes if node != host]
            if not fault.nodes:
                del self._known[key]

    def faults(self, *, runs_ended: bool, runs_failed: bool) -> list[Fault]:
        """What went wrong, and then the checks that left a doubt, which explain nothing.

        `runs_failed`: a run's own result already accounts for its exit code.
        """
        unread = [self._known[key] for key in self._known if signatures()[key[0]].explains_nothing]
        return [*self._failures(runs_ended, runs_failed), *unread, *self._relayed]

    def _failures(self, runs_ended: bool, runs_failed: bool) -> list[Fault]:
        """What has a known cause, or else the one line that says most."""
        table = signatures()
        known = {key: e for key, e in self._known.items() if not table[key[0]].explains_nothing}
        if causes := [known[key] for key in known if table[key[0]].kind is not FindingKind.CRASH]:
            # A fabric manager that did not start is no bystander, on a host that says no more.
            named = {node for each in causes for node in each.nodes}
            stopped = (known[key] for key in known if table[key[0]].keeps_links_down)
            return causes + [each for each in stopped if not named.issuperset(each.nodes)]
        # The rest is what bystanders say, of which the table lists the most telling first.
        if known:
            return [known[min(known, key=lambda key: list(table).index(key[0]))]]
        if self._gap:
            return [self._gap]
        seen = [self._symptoms[each] for each in _SYMPTOMS if each in self._symptoms]
        # NCCL also warns of things that it works around, so a warning alone spoils no run.
        if not seen or runs_failed or (runs_ended and self._symptoms.keys() == {_WARNING}):
            return []
        lines = dict.fromkeys([self._symptoms.get(_WARNING, seen[0]), seen[0]])
        return [
            Fault(kind=FaultKind.ERROR, message=seen[0], log_excerpt="\n".join(lines), cause="")
        ]
