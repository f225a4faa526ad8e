"""Takes the prefixes off a line, and says which host, pod or task they show that it came from."""

import json
import re
from collections.abc import Iterable
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

from commval import limits
from commval.errors import InputError
from commval.hosts import expand_hosts

_MOST_NAMES = 65_536
BUG_REPORT_END = "End of NVIDIA bug report"
_COLOUR = re.compile(r"\x1b(?:\[[0-9;?]{0,32}[A-Za-z]|\([A-Z]|\][^\x07\x1b\n]{0,256}\x07)")
# Open MPI tags each write, so a tag may stand in the middle of a row.
_MPI_TAG = re.compile(
    r"\[[\w.@-]{1,80},(?P<ompi>\d{1,9})\](?:\[[\w.:-]{1,280}\])?<std(?:out|err|diag)>:"
)
# So do MPICH and Intel MPI, with the rank alone.
_RANK_TAG_IN_ROW = re.compile(r"(?<=[\dA])\[\d{1,6}\](?= +[\dN])")
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-]\d\d:?\d\d)?"
_TIME = rf"(?:(?:\d{{4}}[-/]\d\d[-/]\d\d[T ])?{_CLOCK}|\d{{10}}\.\d{{3,9}})"
_DAY = r"[A-Z][a-z]{2} [ \d]\d"
_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,252}+"
# The tags of NVIDIA's services stay, since they alone show whose log it is.
_SYSLOG = re.compile(
    rf"(?:\[ *\d{{1,9}}\.\d{{6}}\] )?(?![A-Z][A-Za-z]+ )(?P<syslog>{_NAME}) "
    r"(?:(?=(?:nv-fabricmanager|nvidia-imex)\[)|kernel:|[\w./@()-]{1,48}+\[\d{1,9}\]:)"
)
_QUOTED_SYSLOG = re.compile(rf"[\d\]] {_SYSLOG.pattern}")
# What Kubernetes adds to a generated name.
_RANDOM = r"[b-df-hj-np-tv-xz24-9]{5}"
_POD = (
    r"[a-z][a-z0-9-]{0,250}-"
    rf"(?:{_RANDOM}|launcher|(?:launcher|worker|master|node-\d+)(?:-\d+)+)"
)
# nvidia-smi indents by fours, and grep, unlike srun or pdsh, adds no space to that.
_GREPPED = r"(?=(?: {4})+[A-Z]|\t|GPU |Attached |Driver |=|$)"
_PREFIXES = (
    rf"{_TIME}(?: std(?:out|err) [FP])?(?= |$)",  # kubectl --timestamps, CRI, ts
    rf"\[{_TIME}\]",
    _MPI_TAG.pattern,
    rf"(?:[A-Z][a-z]{{2}} ){{2}}[ \d]\d {_CLOCK} \d{{4}}(?:<std\w{{3,4}}>:)?",  # mpirun
    r"\[pod/(?P<pod>[^/\]\s]{1,253})[^\]\s]{0,300}\]",  # kubectl --prefix
    r"\[(?P<mpich>\d{1,6})\](?= )",
    r"\[(?:rank ?|default)?\d{1,6}\]:?",  # torchrun
    rf"\d{{1,9}}(?:-|:(?!$)){_GREPPED}",  # grep -n
    r"(?P<srun>\d{1,6}):(?= |$)",
    r">(?= |$)",  # a quoted paste
    rf"(?:<\d{{1,3}}>)?{_DAY} {_CLOCK}|[A-Z][a-z]{{2}} {_TIME} [A-Z]{{3,5}}",  # syslog, journalctl
    _SYSLOG.pattern,
    # A tag without a process id counts only after one of syslog's own forms of the time.
    rf"(?:(?<=[a-z] [ \d]\d .{{8}} )|(?<=[+-]\d\d:\d\d ))(?=[\w.-]*\d)(?P<logger>{_NAME}) [a-z]+:",
    rf"<\d{{1,3}}>1 \S+ (?P<rfc5424>{_NAME}) \S+ \S+ \S+ (?:-|\[.{{1,400}}?\](?= ))",
    rf"[IWEF]\d{{4}} {_CLOCK} [^\]]{{1,200}}\]",  # glog
    r"(?<=\d )(?:- (?:[\w.]{1,80} - )?)?INFO(?: -|:)?(?= |$)",  # Python's logging
    r"\((?P<actor>(?:.{1,120}? )?pid=\d{1,9})(?:, ip=(?P<ray>[\d.]{7,15}))?\)",  # Ray
    r"(?P<service>[a-z][\w.@-]{0,200}+) ++\|(?= |$)(?! [A-Z]+!? [|=])",  # Compose, not Ansible
    r"(?P<job>[^\t]{1,200}+)\t[^\t]{1,200}+\t(?=\d{4}-\d\d-\d\dT)",  # gh run view --log
    # stern writes the namespace, the pod and the container with only spaces between them.
    rf"(?=[a-z0-9-]++ )(?:[a-z][a-z0-9-]{{0,62}}+ )??(?P<stern>{_POD}) "
    r"(?!is |has |was |pid |\w+ed )[a-z][a-z0-9-]{0,62}+(?= |$)",
    r"(?=[\w-]*+[./])(?P<file>[\w./-]{0,200}?(?:\.[a-z]{2,4}|/[\w-]+?)(?:\.\d+)?)"  # grep -H
    rf"[:-](?:\d{{1,9}}[:-])?(?!$)(?:{_GREPPED}|(?={_DAY} \d))",
)
_PREFIX = re.compile(rf"(?:[ \t]{{0,64}}+(?:{'|'.join(_PREFIXES)})){{1,8}}")

_TORCH_RANK = re.compile(
    r"(?P<local>\[rank\d{1,6}\]: ?)?\[rank(?P<rank>\d{1,6})\]:(?P<own>\s(?! what)|\[[EWIF][\d ])?"
)
_LABEL = re.compile(rf"({_NAME}):(?:[ \t]|$)")
# Much else ends in a colon. A word without a digit, or with an underscore as in mlx5_0, is a host
# only before a line that we know.
_RULE_OR_LOG = r"[-+=]{8}|.{0,80}(?:NVRM: |SXid \(|\] \[tid \d)"
_NOT_A_HOST = re.compile(
    r"(?i)kernel|dmesg|kmsg|nvrm|nvml|std(?:out|err)|info|warn(?:ing)?|error|fatal|debug|output"
    r"|log|message|reason|note|nvidia.*|nv-.*|(?:rank|python|nvswitch)[\d.]*"
)
_RULES = ("-" * 15, "-" * 16)
_HEADING = re.compile(r"([A-Za-z0-9][\w.,\[\]-]{0,1000})(?: \(\d{1,6}\))?")
_PROMPT = re.compile(rf"(?:\(\S{{1,40}}\) )?\[?[\w.-]{{1,64}}@({_NAME})[: ][^#$]{{0,256}}[#$] (.*)")
_SECTION = re.compile(
    rf"({_NAME}) \| [A-Z]{{1,12}} \| rc=\d{{1,3}} >>"  # ansible
    rf"|\[(?:SUCCESS|FAILURE)\] (?:[\w.-]{{1,64}}@)?({_NAME})"  # pssh
)
_UNAME = re.compile(rf"uname: Linux ({_NAME}) ")
_PLACEHOLDERS = OF_TASK, _OF_FILE = "host-of-task-", "host-of-file-"
_LAUNCHER = re.compile(r"(.+)-(?:launcher|mpimaster)(?:-.*)?")
_WORKER = re.compile(r"(.+)-(?:(?:mpi)?worker|master|node-\d+)(?:-\d+)+")
# Sites number their nodes in these letters too, as in gpu-nvl72. A Deployment adds a hash first.
_GENERATED = re.compile(rf"[a-z][a-z0-9-]*?-(?:[b-df4-9]{{8,10}}-|(?!\w*\d\d$)){_RANDOM}")
_RANDOM_END = re.compile(rf"(.+)-{_RANDOM}")
_INDEX = re.compile(r"(?:-(?:0|[1-9]\d*))+$")
# Sites name their nodes like workers too, but after what they are, or with padded numbers.
_NO_JOB = re.compile(r"(?:gpu|[dh]gx|k8s|kube|slurm|compute)-\w+-\d+$|.*-0\d+(?:-\d+)*$")


class SourceKind(StrEnum):
    UNKNOWN = "unknown"
    HOST = "host"
    POD = "pod"
    TASK = "task"
    FILE = "file"


class Source(NamedTuple):
    """Who wrote a line."""

    host: str = ""
    """For a pod, its own name. For a task, or a file that grep names, a placeholder."""
    kind: SourceKind = SourceKind.UNKNOWN
    stream: str = ""
    """A Compose service, a CI job or a Ray actor: no host, but not to be mixed with another."""

    @property
    def label(self) -> str:
        """The host, if it is surely one."""
        return self.host if self.kind is SourceKind.HOST else ""

    @property
    def in_words(self) -> str:
        """The host, as a message names it."""
        return self.host or "this host"


_UNKNOWN = Source()


class HostLabels:
    """Splits a file's lines in their order, since a heading names the host of those below it."""

    def __init__(self, openings: str, programs: str) -> None:
        """Takes the parsers' patterns for their first lines and for their commands."""
        self._opening = re.compile(rf"\s{{0,64}}(?:{openings}|{_RULE_OR_LOG})")
        self._local_command = re.compile(rf"(?:sudo )?(?:dmesg|{programs})\b")
        self._known: set[str] = set()
        self._pods: set[str] = set()
        self._machines: set[str] = set()
        """Those that a tool for machines named, such as syslog."""
        self._labelled: set[str] = set()
        """Those that pdsh or its like named. DeepSpeed starts its pods with pdsh too."""
        self._section = ""
        self._in_bug_report = self._has_local_ranks = False
        self._heading: str | None = None
        """Between dshbak's two rules: what stood there so far."""

    def rank_of(self, raw: str) -> int | None:
        """The global rank that PyTorch puts before an uncaught exception or a line of its C++.

        `torchrun --role rank --tee` puts a local one of the same look before every line.
        """
        if not (found := _TORCH_RANK.search(raw, 0, 1000)):
            return None
        self._has_local_ranks |= bool(found["local"])
        is_global = found["own"] and (found["local"] or not self._has_local_ranks)
        return int(found["rank"]) if is_global and int(found["rank"]) < limits.JOB_RANKS else None

    def end_file(self) -> None:
        self._has_local_ranks = False
        self._section, self._in_bug_report, self._heading = "", False, None

    def split(self, raw: str) -> tuple[str, Source]:
        line, source = self._undecorated(raw, _UNKNOWN)
        if (label := _LABEL.match(line)) and self._is_host(label, line):
            source = Source(label[1], SourceKind.HOST, source.stream)
            _remember(self._labelled, label[1])
            return self._undecorated(line[label.end() :], source)
        if self._in_bug_report or line.startswith("Start of NVIDIA bug report"):
            return line, self._read_bug_report(line, source)
        if self._heading is not None or line[:1] == "-":
            self._read_heading(line.rstrip())
        elif "@" in line and (prompt := _PROMPT.match(line)):
            self._section = prompt[1] if self._local_command.match(prompt[2]) else ""
        elif (line[-2:] == ">>" or line[:2] in ("[S", "[F")) and (found := _SECTION.match(line)):
            self._section = _remember(self._machines, found[1] or found[2])
        if self._section:
            return line, Source(self._section, SourceKind.HOST, source.stream)
        return line, source

    def _read_bug_report(self, line: str, source: Source) -> Source:
        """A report is of one host, though its hex dumps look like labels and task numbers."""
        if uname := _UNAME.match(line):
            self._section = _remember(self._machines, uname[1])
        host = self._section or source.host
        self._in_bug_report = not line.startswith(BUG_REPORT_END)
        self._section = self._section if self._in_bug_report else ""
        return Source(host, SourceKind.HOST if host else SourceKind.UNKNOWN)

    def pods(self, hosts: Iterable[str], examined: Iterable[str]) -> list[str]:
        """The pods that prefixes name, and the hosts that are named like pods.

        `examined` are the hosts of a status dump or a kernel log.
        """
        names = {host: _short(host) for host in hosts}
        machines = _hosts(self._machines) | (_hosts(self._labelled) & _hosts(examined))
        no_jobs = _jobs([*machines, *filter(_NO_JOB.match, names.values())])
        jobs = _jobs(self._pods) | (_jobs(names.values()) - no_jobs)
        workers = (host for host, name in names.items() if _WORKER.fullmatch(name))
        # The pods of an Indexed Job call themselves by their names without the random end.
        indexed = {_INDEX.sub("", e[1]) for e in map(_RANDOM_END.fullmatch, self._pods) if e}
        named = (
            host
            for host, name in names.items()
            if name in self._pods
            or (_INDEX.search(name) and _INDEX.sub("", name) in indexed)
            or (_GENERATED.fullmatch(name) and name not in machines)
            or "-daemonset-" in name  # GPU Operator's bug reports come from its driver pod.
        )
        return sorted({*self._pods, *named, *(e for e in workers if _jobs([names[e]]) <= jobs)})

    def _undecorated(self, line: str, source: Source) -> tuple[str, Source]:
        """The line without its colours and prefixes, and what they add to `source`."""
        if line[:1] == "{" and ('{"log":' in line[:7] or '"_HOSTNAME"' in line):
            line = _logged_message(line)
        if "\x1b" in line:
            line = _COLOUR.sub("", line)
        if line.startswith("[") and "NCCL" not in line:
            line = _RANK_TAG_IN_ROW.sub("", line)
        if "#011" in line:  # How rsyslog writes a tab.
            line = line.replace("#011", "\t")
        if prefix := _PREFIX.match(line):
            line = line[prefix.end() :]
            if prefix.lastindex:
                source = _source(source, *prefix.groups())
                if machine := prefix["syslog"] or prefix["logger"] or prefix["rfc5424"]:
                    _remember(self._machines, machine)
                if pod := prefix["pod"] or prefix["stern"]:
                    _remember(self._pods, pod)
        return (_MPI_TAG.sub(" ", line) if "<std" in line else line).lstrip(), source

    def _is_host(self, label: re.Match[str], line: str) -> bool:
        word = label[1]
        if word in self._known:
            return True
        if self._in_bug_report or _NOT_A_HOST.fullmatch(word):
            return False
        looks_like_one = "_" not in word and any(map(str.isdigit, word))
        if not looks_like_one and not self._opening.match(line, label.end()):
            return False
        if len(self._known) < limits.GROUPS:
            self._known.add(word)
        return True

    def _read_heading(self, line: str) -> None:
        if line in _RULES:
            self._section = _remember(self._machines, self._heading or "") or self._section
            self._heading = None if self._heading else ""
        else:
            found = _HEADING.fullmatch(line) if self._heading == "" else None
            self._heading = found[1] if found else None


@lru_cache(maxsize=4096)
def _source(outer: Source, *captured: str | None) -> Source:
    """What a line's prefixes add to the label that stands before them."""
    names = dict(zip(_PREFIX.groupindex, captured, strict=True))

    def first(*groups: str) -> str:
        return next(filter(None, map(names.get, groups)), "")

    stream = " ".join(filter(None, [outer.stream, *map(names.get, ("job", "service", "actor"))]))
    if host := outer.label or first("syslog", "logger", "rfc5424", "ray"):
        return Source(host, SourceKind.HOST, stream)
    # A launcher passes on what its workers print.
    if (pod := first("pod", "stern")) and not _LAUNCHER.fullmatch(pod):
        return Source(pod, SourceKind.POD, stream)
    if file := first("file"):
        return Source(f"{_OF_FILE}{file}", SourceKind.FILE, stream)
    if task := first("ompi", "mpich", "srun"):
        return Source(f"{OF_TASK}{task}", SourceKind.TASK, stream)
    return Source(stream=stream)


def _remember(names: set[str], name: str) -> str:
    if len(names) < _MOST_NAMES:
        names.add(name)
    return name


def _jobs(pods: Iterable[str]) -> set[str]:
    return {found[1] for e in pods if (found := _LAUNCHER.fullmatch(e) or _WORKER.fullmatch(e))}


def _hosts(labels: Iterable[str]) -> set[str]:
    return {_short(host) for label in labels for host in unfolded(label)}


def _short(host: str) -> str:
    return re.split("[.#]", host)[0]


def _logged_message(line: str) -> str:
    """An entry of Docker's JSON log or of `journalctl -o json`, as a line of text."""
    try:
        entry = json.loads(line)
        text = entry["log"] if "log" in entry else "{_HOSTNAME} kernel: {MESSAGE}".format_map(entry)
    except (ValueError, KeyError, RecursionError):
        return line
    return str(text).rstrip("\r\n").encode(errors="replace").decode()


def quoted_source(text: str, source: Source) -> Source:
    """The source of a line that another line quotes, where its syslog prefix may stand anywhere."""
    found = None if source.label or "kernel: " not in text else _QUOTED_SYSLOG.search(text)
    return Source(found["syslog"], SourceKind.HOST) if found else source


def source_of_file(name: str) -> Source:
    """Keeps one file's lines apart from another's, where they name no host."""
    return Source(f"{_OF_FILE}{name}", SourceKind.FILE)


def is_placeholder(host: str) -> bool:
    return host.startswith(_PLACEHOLDERS)


def unfolded(label: str) -> list[str]:
    """`dshbak -c` and `clush -b` write hosts with the same output as `tray-[01-03,07]`."""
    try:
        return expand_hosts(label)
    except InputError:
        return [label]
