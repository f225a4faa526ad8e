"""What dcgmi and nvidia-imex-ctl print with `-j`, handed to the readers of their text."""

from collections.abc import Callable

from commval.importers.status.dcgmi import Dcgmi
from commval.importers.status.imex import ImexCtl

_LONGEST_TEXT = 2000
_MOST_VALUES = 65_536
_TEST = "/test_categories/*/tests/*"
_RESULTS = (f"{_TEST}/results/*", f"{_TEST}/test_summary")
_WARNINGS = ("/warnings", "/warnings/*", "/warning")
_CONNECTIONS = {"CONNECTED": "C", "VERSION_MISMATCH": "!V!", "MAP_MISMATCH": "!M!"}


class DiagJson:
    wanted = containers = frozenset[str]()
    subtrees = frozenset({"/DCGM GPU Diagnostic", "/DCGM Diagnostic", "/iterations"})

    def __init__(self, dcgmi: Callable[[], Dcgmi]) -> None:
        self._dcgmi = dcgmi
        self._test, self._failed, self._seen = "", False, False
        self._warnings: list[str] = []

    def value(self, path: str, value: object) -> None:
        text = str(value)[:_LONGEST_TEXT]
        if path.endswith(f"{_TEST}/name"):
            self._test = text
        elif path.endswith("Diagnostic/runtime_error"):
            self._seen = True
            self._dcgmi().add_result("diag", "to run", text, failed=True)
        elif path.endswith("/status"):
            self._failed = text.lower() == "fail"
        elif path.endswith(_WARNINGS) and len(self._warnings) < _MOST_VALUES:
            self._warnings.append(text)

    def closed(self, path: str) -> None:
        if path.endswith(_RESULTS):
            self._seen = True
            for warning in self._warnings or [""]:
                self._dcgmi().add_result("diag", self._test, warning, failed=self._failed)
            self._failed, self._warnings = False, []

    def end(self, *, whole: bool) -> bool:
        if self._failed:
            self.closed(_RESULTS[0] if self._test else "")
        seen, self._seen, self._failed, self._warnings = self._seen, False, False, []
        return seen


class _Gathering:
    """These documents are small, and say last what they are."""

    wanted = containers = frozenset[str]()

    def __init__(self) -> None:
        self._values: list[tuple[list[str], str]] = []

    def value(self, path: str, value: object) -> None:
        if len(self._values) < _MOST_VALUES:
            self._values.append((path.split("/")[1:], str(value)[:_LONGEST_TEXT]))

    def closed(self, path: str) -> None:
        """Paths say all that is needed."""

    def _take(self) -> list[tuple[list[str], str]]:
        values, self._values = self._values, []
        return values


class DcgmiTreeJson(_Gathering):
    """`dcgmi health` and `dcgmi nvlink --errors`: each row of the table is a node of a tree."""

    subtrees = frozenset({"/header", "/body"})

    def __init__(self, dcgmi: Callable[[], Dcgmi]) -> None:
        super().__init__()
        self._dcgmi = dcgmi

    def end(self, *, whole: bool) -> bool:
        values = self._take()
        header = [text for keys, text in values if keys[0] == "header"]
        if not header or not Dcgmi.is_title(header[0]):
            return False
        rows: dict[tuple[str, ...], list[str]] = {(title,): [""] for title in header}
        for keys, text in values:
            if keys[0] == "body":
                names = tuple(keys[1 : -1 if keys[-1] == "value" else -2 : 2])
                for depth in range(1, len(names) + 1):
                    rows.setdefault(names[:depth], [""])
                if names and keys[-1] == "value":
                    rows[names][0] = text
                elif names:
                    rows[names].append(text)
        dcgmi = self._dcgmi()
        for names, (said, *overflow) in rows.items():
            dcgmi.add_row(names[-1], said)
            for line in overflow:
                dcgmi.add_row("", line)
        return True


class ImexJson(_Gathering):
    subtrees = frozenset({"/nodes", "/status"})

    def __init__(self, imex: Callable[[], ImexCtl]) -> None:
        super().__init__()
        self._imex = imex

    def end(self, *, whole: bool) -> bool:
        nodes: dict[int, dict[str, str]] = {}
        cells, state = [], ""
        for keys, text in self._take():
            match keys:
                case ["status"]:
                    state = text
                case ["nodes", node, field] if _is_number(node):
                    nodes.setdefault(int(node), {})[field] = text
                case ["nodes", a, "connections", b, "status"] if _is_number(a) and _is_number(b):
                    cells.append((int(a), int(b), _CONNECTIONS.get(text, text)))
        if not cells:
            return False
        imex = self._imex()
        for number, fields in sorted(nodes.items()):
            address, name = fields.get("host", ""), fields.get("hostName")
            imex.add_node(number, address, name, fields.get("status", "UNKNOWN"))
        for cell in cells:
            imex.add_connection(*cell)
        imex.state = state
        return True


def _is_number(key: str) -> bool:
    return key.isdecimal() and len(key) < 5
