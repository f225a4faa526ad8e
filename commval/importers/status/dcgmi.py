"""The tables and JSON of `dcgmi nvlink`, `dcgmi health` and `dcgmi diag`."""

import re
from collections import defaultdict
from typing import Any

from commval.evidence.model import LoggedXid
from commval.importers.input.fields import squeezed
from commval.importers.input.host_labels import Source, SourceKind
from commval.importers.input.json_stream import CUT_OFF, members, objects_in
from commval.importers.nvbandwidth.testcases import UNNAMED_HOST
from commval.importers.parser import Parser
from commval.importers.status.machines import USUAL_LINKS, Counters, GpuStatus, begin
from commval.importers.status.smi_nvlink import add_counter, add_error_rate
from commval.judge import match_message
from commval.report.model import FindingKind

_GPU_ID = re.compile(r"gpuId (\d{1,3}):")
_STATES = re.compile(r"[UDX_](?: [UDX_]){0,63}")
_NUMBERED = re.compile(r"(GPU|Link) (\d\d?)")
_RESULT = re.compile(r"(?:\w{1,16}: )?(Pass|Skip|Fail|Warn|Healthy|Error)")
_RESULT_OF_SOME = re.compile(r"(Fail|Warn|Skip) - GPUs?: ")
_LINK_DOWN = re.compile(r"GPU (\d{1,3}).s NvLink link (\d\d?) is currently down")
_LINKS_UP = re.compile(r"GPU (\d{1,3}):? ?Only (\d\d?) NvLinks are up out of the expected (\d\d?)")
_LINKS_LOST = re.compile(f"{_LINK_DOWN.pattern}|{_LINKS_UP.pattern}")
_XID = re.compile(r"Detected XID (\d{1,4})\b")
_NEXT_MESSAGE = re.compile(r"(?<=[.,]) (?=GPU \d|Detected |NvSwitch )")
_TABLES = {
    "Diagnostic": "diag",
    "Health Monitor Report": "health",
    "Overall Health": "health",
    "NVLINK Error Counts": "counters",
}
# diag cuts its messages at this width, even within a word. health breaks them between words.
_DIAG_WIDTH = 45
# Without those that a failing peer raises too.
_OWN_TOTALS = (
    "Malformed Packet Error", "Buffer Overrun Error", "Rx Error", "Rx General Error",
    "Link Integrity Error", "Rx Symbol Error", "Effective Error",
)  # fmt: skip
_EVEN_AS_A_WARNING = (FindingKind.GPU_FAULT, FindingKind.NOT_TESTED)
_LONGEST_ROW = 1000
_LONGEST_MESSAGE = 16_000
_LINKS_OF_A_BRIDGE = 4
_FEWEST_GPUS = 4
_READ_DCGM = "Mend what DCGM names, and run it again. Keep jobs off the node until it passes."
_ONLY_LINKS_DOWN = (
    "DCGM names only the links that are down. The host's other links were taken to be up, and "
    f"their number to be {USUAL_LINKS} a GPU unless the file shows it."
)


class Dcgmi(Parser):
    programs = "dcgmi"
    opening = (
        rf"gpuId \d|\| +(?:{'|'.join(_TABLES)}) *(?:\||$)"
        rf"|(?:\|[^|]{{0,40}}\| +)?(?:GPU \d+ ?)?(?:{_LINKS_LOST.pattern})"
    )
    json_keys = frozenset(
        {"header", "body", "iterations", "DCGM Diagnostic", "DCGM GPU Diagnostic"}
    )

    def start(self) -> None:
        self._failures, self._host = self.found.failures, self.source.host or UNNAMED_HOST
        self._gpu: int | None = None
        self._table = ""
        self._test = ""
        self._failed = False
        self._message = ""
        self._counters: Counters = {}
        self._link: int | None = None
        self._totals_of: int | None = None
        self._first_totals: dict[tuple[int, str], int] = {}
        self._down: dict[int, set[int]] = defaultdict(set)

    def feed(self, line: str) -> bool:
        row, line = line[:_LONGEST_ROW], squeezed(line)
        if gpu := _GPU_ID.match(line):
            self._gpu, line = int(gpu[1]), line[gpu.end() :].strip()
        if self._gpu is not None and _STATES.fullmatch(line):
            self._read_states(self._gpu, line.split())
        elif _LINKS_LOST.search(line) and not (self._table and line.startswith("|")):
            self._add_links_down(line)
            return True
        elif line.startswith("|"):
            # Nothing marks a table's end. Its rows have two cells, and none of nvidia-smi's has.
            left, *others = row.strip().strip("|").split("|")
            name = left.strip(" ->")
            is_read = len(others) < 2 and self._add_row(name, "".join(others))
            return is_read and (bool(others) or name in _TABLES)
        elif line.startswith(("NvSwitches", "physicalId")):
            self._gpu = None
        return gpu is not None

    def read_json(self, document: dict[str, Any]) -> bool:
        match document:
            case {"header": [str(title), *rest]} if title in _TABLES:
                self._read_tree({str(name): {} for name in (title, *rest)})
                self._read_tree(document.get("body"))
                return True
        objects = list(objects_in(document))
        if not any("test_categories" in each or "runtime_error" in each for each in objects):
            is_a_tree = any("children" in row for row in members(document.get("body")).values())
            return CUT_OFF in document and (is_a_tree or any("DCGM" in key for key in document))
        for each in objects:
            if error := each.get("runtime_error"):
                self._add_result("diag", "to run", str(error), failed=True)
            for result in objects_in([each.get("results"), each.get("test_summary")]):
                failed = str(result.get("status")).lower() == "fail"
                for warning in _warnings(result.get("warnings")) or [""]:
                    self._add_result("diag", str(each.get("name")), warning, failed=failed)
        return True

    def _read_tree(self, rows: object) -> None:
        """In JSON, each row of a table is a node of a tree."""
        for name, row in members(rows).items():
            self._add_row(name, str(row.get("value", "")))
            for line in row["overflow"] if isinstance(row.get("overflow"), list) else ():
                self._add_row("", str(line))
            self._read_tree(row.get("children"))

    def finish(self) -> None:
        self._end_test()
        down, self._down = self._down, defaultdict(set)
        alike = list(down.values())
        # DCGM also calls every link of a card without a bridge down, and that on every GPU.
        everywhere = alike and all(each == alike[0] for each in alike) and max(down) < len(down)
        if everywhere and _LINKS_OF_A_BRIDGE <= len(alike[0]) == max(alike[0]) + 1:
            message = "DCGM shows no NVLink up on any GPU that it lists"
            self._failures.add("dcgm-no-nvlink", message, self._host)
            return
        if down:
            self._failures.note("dcgm-links", _ONLY_LINKS_DOWN)
            for index in range(max(_FEWEST_GPUS, max(down) + 1)):
                gpu = self._status(index)
                gpu.links_implied = True
                gpu.by_dcgm |= dict.fromkeys(down[index], False)

    def _status(self, index: int) -> GpuStatus:
        return self.found.machines.gpu(self.source, index)

    def _read_states(self, index: int, states: list[str]) -> None:
        links = self._status(index).by_dcgm
        for link, state in enumerate(states):
            if state != "_":
                links[link] = links.get(link, True) and state == "U"
        self._gpu = None

    def _add_row(self, name: str, right: str) -> bool:
        said = right.strip()
        if name in _TABLES:
            self.finish()
            self._table, self._test = _TABLES[name], name
        elif not self._table:
            return False
        elif self._table == "counters":
            self._read_counter(name, said)
        elif name.startswith(("Warning", "Error", "Info")):
            # A paste may leave out the row that says which test failed.
            self._failed |= name == "Error" and self._table == "diag"
            self._message += ". " * bool(self._message)
            self._add(right)
        elif not name and (of_some := _RESULT_OF_SOME.match(said)):
            # Before DCGM 4, a test has a row for each result, and then all its messages.
            self._failed |= of_some[1] == "Fail"
        elif result := _RESULT.match(said) if name or re.match(r"\w+\d: ", said) else None:
            self._end_test()
            self._test = name or self._test
            self._failed = result[1] in ("Fail", "Error")
        elif name:
            self._end_test()
        else:
            self._add(right)
        return True

    def _add(self, cell: str) -> None:
        if len(self._message) < _LONGEST_MESSAGE:
            whole = self._table == "diag" and len(cell) > _DIAG_WIDTH
            self._message += cell[1 : _DIAG_WIDTH + 1] if whole else f"{cell.strip()} "

    def _end_test(self) -> None:
        message, self._message = " ".join(self._message.split()), ""
        failed, self._failed = self._failed, False
        self._add_result(self._table, self._test, message, failed=failed)

    def _add_result(self, table: str, test: str, message: str, *, failed: bool) -> None:
        for part in filter(None, _NEXT_MESSAGE.split(message)):
            if not failed:
                self._add_warning(table, part)
            elif _LINKS_LOST.search(part):
                self._add_links_down(part)
            elif not self._report(part):
                self._failures.add_gap(f"dcgmi {table} failed {test}: {part}", _READ_DCGM)
        # In health, a heading repeats the result of what follows. diag may give no reason.
        if failed and not message and table == "diag":
            self._failures.add_gap(f"dcgmi diag failed the test {test}.", _READ_DCGM)

    def _add_warning(self, table: str, message: str) -> None:
        """DCGM only warns of some states in which a GPU does not pass here."""
        if (known := match_message(message)) and known.kind in _EVEN_AS_A_WARNING:
            self._report(message)
        elif xid := _XID.search(message):
            self._failures.add_xid(LoggedXid(xid=int(xid[1]), line=message), self._host)
        elif table == "health":
            self._failures.note("dcgm-warning", f"DCGM warns: {message}")

    def _add_links_down(self, message: str) -> None:
        for gpu, link in _LINK_DOWN.findall(message):
            self._down[int(gpu)].add(int(link))
        for counted in _LINKS_UP.findall(message):
            self._count_links(*map(int, counted))

    def _count_links(self, short: int, count: int, fitted: int) -> None:
        self._failures.note("dcgm-links", _ONLY_LINKS_DOWN)
        for gpu in map(self._status, range(max(_FEWEST_GPUS, short + 1))):
            gpu.links_fitted = fitted
            gpu.up_by_dcgm = fitted if gpu.up_by_dcgm is None else gpu.up_by_dcgm
        self._status(short).up_by_dcgm = count

    def _report(self, message: str) -> bool:
        return self._failures.feed(message, Source(self._host, SourceKind.HOST))

    def _read_counter(self, name: str, said: str) -> None:
        if numbered := _NUMBERED.fullmatch(name):
            number = int(numbered[2])
            self._link = number if numbered[1] == "Link" else None
            if numbered[1] == "GPU":
                self._totals_of = number
                self._counters = begin(self._status(number).counters, {})
        elif self._link is not None and said.isdecimal():
            add_counter(self._counters, self._link, name, int(said[:20]))
        elif self._totals_of is not None:
            self._read_total(self._totals_of, name, said)

    def _read_total(self, gpu: int, label: str, said: str) -> None:
        """From Blackwell on, dcgmi gives each counter and rate for all of a GPU's links."""
        add_error_rate(self._status(gpu), None, label, said)
        if label not in _OWN_TOTALS or not said.isdecimal():
            return
        count = int(said[:20])
        first = self._first_totals.setdefault((gpu, label), count)
        if count > first:
            message = f"dcgmi shows for GPU {gpu}: {label} rose from {first:,} to {count:,}"
            self._failures.add("dcgm-link-errors", message, self._host, gpu)
        elif count:
            self._failures.note(
                "dcgm-totals",
                f"dcgmi shows error counters above zero, such as {label} {count:,} on GPU {gpu} "
                f"of {self._host}. Only growth between two readings is a fault.",
            )


def _warnings(value: object) -> list[str]:
    """By DCGM's version, they are a string, an object, or a list of either."""
    if isinstance(value, list):
        return [text for each in value for text in _warnings(each)]
    text = value.get("warning") if isinstance(value, dict) else value
    return [str(text)] if text else []
