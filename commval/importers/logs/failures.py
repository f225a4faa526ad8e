"""Picks out the lines that say what went wrong. The judge says what they mean."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from commval.evidence.model import Fault, FaultKind, LoggedXid
from commval.judge import match_signature, signature_keywords, xid_rule, xids_in

_MOST_FAILURES = 64
_MOST_HOSTS = 4096
_LONGEST_EXCERPT = 1000
_CONTEXT_BEFORE = 300

# Lines that only show that a run died, most telling first.
_SYMPTOMS = (
    "test nccl failure", "test cuda failure", "test timeout", "invalid number of gpus",
    " in expression ", "error: testcase", "error: invalid arguments", "nccl error", "cuda error",
    "segmentation fault", "traceback (most recent", ": test failure", "exited on signal",
    "mpirun detected that", "prterun detected that", "mpi_abort was invoked", "srun: error",
)  # fmt: skip
_WARNING = "nccl warn"
_KEYWORDS = (*signature_keywords(), *_SYMPTOMS, _WARNING, "xid (")
_HOST = r"([A-Za-z0-9][\w.-]{0,252})"
_HOSTS = [
    re.compile(pattern)
    for pattern in (
        rf" on {_HOST}, rank = \d",
        rf"^{_HOST}: Test ",
        rf"^{_HOST}:\d+:\d+ \[",
        rf"(?:^| ){_HOST} kernel: ",
    )
]
_PCI_ADDRESS = re.compile(r"PCI:([\w:.]{1,16})")


@dataclass
class _Failure:
    line: str
    hosts: dict[str, None] = field(default_factory=dict)


def keywords_in(lines: list[str]) -> list[str]:
    """Searching many lines at once is far quicker than each by itself, and most hold nothing."""
    folded = "\n".join(lines).lower()
    return [keyword for keyword in _KEYWORDS if keyword in folded]


class Failures:
    def __init__(self) -> None:
        self._known: dict[tuple[str, ...], _Failure] = {}
        self._symptoms: dict[str, str] = {}
        self.xids: dict[object, LoggedXid] = {}

    def feed(self, line: str, keywords: Sequence[str] = _KEYWORDS) -> None:
        folded = line.lower()
        hits = [keyword for keyword in keywords if keyword in folded]
        if not hits:
            return
        if len(line) > _LONGEST_EXCERPT:
            start = max(0, min(map(folded.index, hits)) - _CONTEXT_BEFORE)
            line = line[start : start + _LONGEST_EXCERPT]
        line = line.strip()
        if xid := next(xids_in(line), None):
            xid.node = next((found[1] for each in _HOSTS if (found := each.search(line))), None)
            if len(self.xids) < _MOST_HOSTS:
                self.xids.setdefault((xid.node, xid.pci_address, xid.xid, id(xid_rule(xid))), xid)
        elif signature := match_signature(line):
            self._add(signature.name, line)
        else:
            for keyword in hits:
                self._symptoms.setdefault(keyword, line)

    def _add(self, signature: str, line: str) -> None:
        host = next((found[1] for each in _HOSTS if (found := each.search(line))), "")
        device = _PCI_ADDRESS.search(line)
        key = (signature, host, device[1]) if device else (signature,)
        if key not in self._known and len(self._known) >= _MOST_FAILURES:
            key = (signature,)
        failure = self._known.setdefault(key, _Failure(line))
        if host and len(failure.hosts) < _MOST_HOSTS:
            failure.hosts[host] = None

    def faults(self, *, runs_ended: bool, runs_failed: bool) -> list[Fault]:
        """What has a known cause, or else the one line that says most.

        `runs_failed`: a run's own result already accounts for its exit code.
        """
        if self._known:
            return [_fault(each.line, list(each.hosts)) for each in self._known.values()]
        if runs_failed:
            return []
        died = [self._symptoms[each] for each in _SYMPTOMS if each in self._symptoms]
        warned = [self._symptoms[_WARNING]] if _WARNING in self._symptoms else []
        # NCCL also warns of things that it works around, so a warning alone spoils no run.
        if died or (warned and not runs_ended):
            lines = warned + died[:1]
            return [_fault(lines[-1], [], excerpt="\n".join(lines))]
        return []


def _fault(line: str, hosts: list[str], excerpt: str | None = None) -> Fault:
    return Fault(kind=FaultKind.ERROR, message=line, nodes=hosts, log_excerpt=excerpt or line)
