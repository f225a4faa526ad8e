"""`nvidia-imex-ctl -N`: which nodes have joined the IMEX domain. The last snapshot counts."""

import re

from commval.importers.logs.failures import Failures
from commval.judge.words import listed

_NODE = re.compile(
    r"Node #(\d{1,4}) [-*] (\S{1,253}) (?:[-*] ){1,2}([A-Z_]{1,32})(?:.*Hostname: (\S{1,253}))?"
)
_ROW = re.compile(r"(\d{1,4})((?: !?[A-Z]!?)+)")
_DOMAIN = re.compile(r"Domain State: ([A-Z_]{1,32})")
_WORKING = ("READY", "NO_GPU")
# NVIDIA's DRA driver lists a name for every node that a domain could have.
_SPARE_SLOT = re.compile(r"compute-domain-daemon-")
_CELLS = {
    "!V!": "run different IMEX versions",
    "!M!": "have different node lists",
    "!A!": "cannot authenticate each other",
}


class ImexCtl:
    def __init__(self, failures: Failures) -> None:
        self._failures = failures
        self._reset()

    def _reset(self) -> None:
        self._nodes: dict[int, tuple[str, str]] = {}
        self._broken: dict[str, set[int]] = {}
        self._in_matrix = False
        self.state = ""

    def feed(self, line: str) -> bool:
        if node := _NODE.match(line):
            self.add_node(int(node[1]), node[2], node[4], node[3])
        elif line.startswith("Nodes From"):
            self._in_matrix = True
        elif self._in_matrix and (row := _ROW.fullmatch(line)):
            for column, cell in enumerate(row[2].split()):
                self.add_connection(int(row[1]), column, cell)
        elif domain := _DOMAIN.match(line):
            self.state, self._in_matrix = domain[1], False
        else:
            return False
        return True

    def add_node(self, number: int, address: str, name: str | None, state: str) -> None:
        if number in self._nodes:
            self._reset()
        self._nodes[number] = name if name and name != "N/A" else address, state

    def add_connection(self, source: int, target: int, cell: str) -> None:
        if cell != "C" and self._works(source) and self._works(target):
            self._broken.setdefault(cell, set()).update((source, target))

    def finish(self) -> None:
        absent = {number: node for number, node in self._nodes.items() if not self._works(number)}
        spare = {number for number, (name, _) in absent.items() if _SPARE_SLOT.match(name)}
        spare = spare if len(spare) < len(self._nodes) else set()
        problems = [
            f"{self._name(number)} is {state}"
            for number, (_, state) in absent.items()
            if number not in spare
        ]
        problems += [
            f"{listed(map(self._name, sorted(ends)))} {_CELLS.get(cell, 'are not connected')}"
            for cell, ends in self._broken.items()
        ]
        if not problems and not spare and self.state not in ("", "UP"):
            problems = [f"its state is {self.state}"]
        if problems:
            self._failures.feed(f"nvidia-imex-ctl shows that {listed(problems)}")
        elif spare:
            self._failures.note(
                "imex-spare",
                f"{len(spare)} IMEX nodes are unavailable, as a ComputeDomain's unused slots are.",
            )

    def _works(self, number: int) -> bool:
        return number not in self._nodes or self._nodes[number][1] in _WORKING

    def _name(self, number: int) -> str:
        return f"node {number}" + (f" ({self._nodes[number][0]})" if number in self._nodes else "")
