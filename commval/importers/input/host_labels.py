"""Which host a line came from, where a parallel shell, a launcher or a prompt says so."""

import re

from commval import limits

_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,252}+"
_LABEL = re.compile(rf"({_NAME}):(?:[ \t]|$)")
# Much else ends in a colon. A word without a digit, or with an underscore as in mlx5_0, is a host
# only before a line that we know.
_OPENING = re.compile(
    r"\s{0,64}(?:# (?:nThread|nccl-tests|Collective test|Using dev)|nvbandwidth Version|GPU \d"
    r"|=+NVSMI|\+-{8}|Fabric$|Connectivity Table|.{0,80}(?:NVRM: |SXid \(|\] \[tid \d))"
)
_NOT_A_HOST = re.compile(
    r"(?i)kernel|dmesg|kmsg|nvrm|nvml|std(?:out|err)|info|warn(?:ing)?|error|fatal|debug|output"
    r"|log|message|reason|note|nvidia.*|nv-.*|(?:rank|python|nvswitch)[\d.]*"
)
_RULES = ("-" * 15, "-" * 16)
_HEADING = re.compile(r"([A-Za-z0-9][\w.,\[\]-]{0,1000})(?: \(\d{1,6}\))?")
_PROMPT = re.compile(rf"(?:\(\S{{1,40}}\) )?\[?[\w.-]{{1,64}}@({_NAME})[: ][^#$]{{0,256}}[#$] (.*)")
_LOCAL_COMMAND = re.compile(r"(?:sudo )?(?:nvidia-smi|nvidia-imex-ctl|dcgmi|dmesg)\b")
_SECTION = re.compile(
    rf"({_NAME}) \| [A-Z]{{1,12}} \| rc=\d{{1,3}} >>"  # ansible
    rf"|\[(?:SUCCESS|FAILURE)\] (?:[\w.-]{{1,64}}@)?({_NAME})"  # pssh
)
_WRITER = re.compile(
    r"(?:\S{19,35} )?\s{0,8}(?:\[pod/(?P<pod>[^/\]\s]{1,253})"  # kubectl --prefix
    r"|(\d{1,6}): |\[(\d{1,6})\] |\[[\w.@-]{1,80},(\d{1,9})\])"  # srun, MPICH, Open MPI
)
_OF_TASK = "host-of-task-"
_FOLDED = re.compile(r"([^\[,]+)(?:\[([\d,-]+)\]([^,]*))?")


class HostLabels:
    def __init__(self) -> None:
        self._known: set[str] = set()
        self._section = ""
        self._heading: str | None = None
        """Between dshbak's two rules: what stood there so far."""

    def split(self, line: str) -> tuple[str, str]:
        """The host, or nothing if unknown, and the line without its label."""
        if (label := _LABEL.match(line)) and self._is_host(label, line):
            return label[1], line[label.end() :]
        if self._heading is not None or line[:1] == "-":
            self._read_heading(line.rstrip())
        elif "@" in line and (prompt := _PROMPT.match(line)):
            self._section = prompt[1] if _LOCAL_COMMAND.match(prompt[2]) else ""
        elif (line[-2:] == ">>" or line[:2] in ("[S", "[F")) and (found := _SECTION.match(line)):
            self._section = found[1] or found[2]
        return self._section, line

    def _is_host(self, label: re.Match[str], line: str) -> bool:
        word = label[1]
        if word in self._known:
            return True
        if _NOT_A_HOST.fullmatch(word):
            return False
        looks_like_one = "_" not in word and any(map(str.isdigit, word))
        if not looks_like_one and not _OPENING.match(line, label.end()):
            return False
        if len(self._known) < limits.GROUPS:
            self._known.add(word)
        return True

    def _read_heading(self, line: str) -> None:
        if line in _RULES:
            self._section = self._heading or self._section
            self._heading = None if self._heading else ""
        else:
            found = _HEADING.fullmatch(line) if self._heading == "" else None
            self._heading = found[1] if found else None


def writer_of(raw: str) -> str:
    """A name for the host of the pod or task that a line's prefix gives, or nothing."""
    if not (found := _WRITER.match(raw)):
        return ""
    return found["pod"] or f"{_OF_TASK}{found[2] or found[3] or found[4]}"


def is_placeholder(host: str) -> bool:
    return host.startswith(_OF_TASK)


def unfolded(label: str) -> list[str]:
    """`dshbak -c` and `clush -b` write hosts with the same output as `tray-[01-03,07]`."""
    hosts: list[str] = []
    for stem, spans, suffix in _FOLDED.findall(label):
        for span in spans.split(","):
            first, _, last = span.partition("-")
            if not (first.isdecimal() and last.isdecimal()):
                hosts.append(f"{stem}{span}{suffix}")
                continue
            numbers = range(int(first), int(last) + 1)[: max(0, limits.GROUPS - len(hosts))]
            hosts += [f"{stem}{number:0{len(first)}}{suffix}" for number in numbers]
    return hosts
