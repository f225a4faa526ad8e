"""`nvidia-imex-ctl -N`: which nodes have joined the IMEX domain. The last snapshot counts."""

import re
from typing import Any

from commval.importers.input.fields import squeezed
from commval.importers.input.json_stream import members
from commval.importers.parser import Parser
from commval.words import listed

_NODE = re.compile(
    r"Node #(\d{1,4}) [-*] (\S{1,253}) (?:[-*] ){1,2}([A-Z_]{1,32})(?:.*Hostname: (\S{1,253}))?"
)
_ROW = re.compile(r"(\d{1,4})((?: !?[A-Z]!?)+)")
_DOMAIN = re.compile(r"Domain State: ([A-Z_]{1,32})")
_WORKING = ("READY", "NO_GPU")
# NVIDIA's DRA driver lists a name for every node that a domain could have.
_SPARE_SLOT = re.compile(r"compute-domain-daemon-")
_CELLS_IN_JSON = {"CONNECTED": "C", "VERSION_MISMATCH": "!V!", "MAP_MISMATCH": "!M!"}
_CELLS = {
    "!V!": "run different IMEX versions",
    "!M!": "have different node lists",
    "!A!": "cannot authenticate each other",
}


class ImexCtl(Parser):
    programs = "nvidia-imex-ctl"
    opening = r"Node #\d|Domain State: "
    json_keys = frozenset({"nodes", "status"})

    def start(self) -> None:
        self._nodes: dict[int, tuple[str, str]] = {}
        self._broken: dict[str, set[int]] = {}
        self._in_matrix = False
        self._state = ""

    def feed(self, line: str) -> bool:
        line = squeezed(line)
        if node := _NODE.match(line):
            self._add_node(int(node[1]), node[2], node[4], node[3])
        elif line.startswith("Nodes From"):
            self._in_matrix = True
        elif self._in_matrix and (row := _ROW.fullmatch(line)):
            for column, cell in enumerate(row[2].split()):
                self._add_connection(int(row[1]), column, cell)
        elif domain := _DOMAIN.match(line):
            self._state, self._in_matrix = domain[1], False
        else:
            return False
        return True

    def read_json(self, document: dict[str, Any]) -> bool:
        nodes = _by_number(document.get("nodes"))
        if not any("connections" in node for node in nodes.values()):
            return False
        for number, node in nodes.items():
            address, name = str(node.get("host", "")), str(node.get("hostName") or "")
            self._add_node(number, address, name, str(node.get("status", "UNKNOWN")))
        for number, node in nodes.items():
            for peer, connection in _by_number(node.get("connections")).items():
                cell = str(connection.get("status"))
                self._add_connection(number, peer, _CELLS_IN_JSON.get(cell, cell))
        self._state = str(document.get("status", ""))
        return True

    def _add_node(self, number: int, address: str, name: str | None, state: str) -> None:
        if number in self._nodes:
            self.start()
        self._nodes[number] = name if name and name != "N/A" else address, state

    def _add_connection(self, source: int, target: int, cell: str) -> None:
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
        if not problems and not spare and self._state not in ("", "UP"):
            problems = [f"its state is {self._state}"]
        if problems:
            message = f"nvidia-imex-ctl shows that {listed(problems)}"
            self.found.failures.add("imex-domain", message, "")
        elif spare:
            self.found.failures.note(
                "imex-spare",
                f"{len(spare)} IMEX nodes are unavailable, as a ComputeDomain's unused slots are.",
            )

    def _works(self, number: int) -> bool:
        return number not in self._nodes or self._nodes[number][1] in _WORKING

    def _name(self, number: int) -> str:
        return f"node {number}" + (f" ({self._nodes[number][0]})" if number in self._nodes else "")


def _by_number(value: object) -> dict[int, dict[str, Any]]:
    return {int(key[:9]): each for key, each in members(value).items() if key.isdecimal()}
