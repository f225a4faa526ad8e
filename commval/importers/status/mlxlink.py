"""`mlxlink`, as text or JSON: what a NIC's firmware says of one link, and its error rates."""

import re
from collections.abc import Iterator
from typing import Any

from commval.importers.input.fields import figure, squeezed
from commval.importers.input.json_stream import members
from commval.importers.parser import Parser
from commval.importers.status.bug_report import BugReport
from commval.words import listed

_HEADING = "Operational Info"
_NOT_OPENED = '-E- Failed to open device: "'
_COMMAND = (
    r"(?:\S++ ){0,4}(?:[\w/.-]{0,80}/)?(?:mlx|mst)link "
    r"(?:\S++ ){0,8}?(?:-d|--device)[ =]([\w/:.-]{1,80})"
)
# 1e-12 is what Oracle's link check allows after correction. Before it, IEEE 802.3 allows as many
# errors as RS(544,514) can mend.
_MOST_ERRORS = {"Effective Physical BER": 1e-12, "Symbol BER": 1e-12, "Raw Physical BER": 2.4e-4}
_DROPS, _MINUTES = "Link Down Counter", "Time Since Last Clear [Min]"
_KEYS = {"Status Opcode", "Recommendation", _DROPS, _MINUTES, *_MOST_ERRORS}
# A restart at either end counts as a drop, so only several, and more than one a day, are flapping.
_FEWEST_FLAPS = 3
_DAY = 24 * 60


class Mlxlink(Parser):
    programs = "mlxlink"
    opening = (
        rf"{_HEADING}\s*$|(?:Status Opcode|(?:Effective|Raw) Physical BER|Symbol BER|{_DROPS}) +:"
        rf"|Recommendation {{12,}}:|{_COMMAND}|{_NOT_OPENED}"
    )
    json_keys = frozenset({"result"})

    def start(self) -> None:
        self._device = ""
        """Only the command line names it."""
        self._may_be_spare = False
        """nvidia-bug-report.sh reads every port, and ibstat says which are in use."""
        self._shown: dict[str, str] = {}

    @property
    def _link(self) -> str:
        return f"{self._device or 'a link'} on {self.source.in_words}"

    def feed(self, line: str) -> bool:
        line = squeezed(line)
        key, _, value = line.partition(" : ")
        if command := re.match(_COMMAND, line):
            self.finish()
            self._device, self._may_be_spare = command[1], self._is_in_a_bug_report()
            return False
        if line.startswith(_NOT_OPENED) and self._shown:
            self.finish()
        is_own_error = line.startswith("-E- " if self._device else _NOT_OPENED) and not self._shown
        if is_own_error and not self._is_in_a_bug_report():
            said = f"mlxlink could not read {self._link}: {line}"
            self.found.failures.add("nic-link-unread", said, self.source.host)
            return True
        # Other tools have a State and a Speed too.
        is_first = key in ("State", "Speed") and self._shown.keys() - {"State"} == {_HEADING}
        is_first &= key not in self._shown
        if not (line == _HEADING or is_first or (value and key in _KEYS)):
            return False
        if key in self._shown or (line == _HEADING and self._shown):
            self.finish()
        self._shown[key] = value
        return True

    def _is_in_a_bug_report(self) -> bool:
        report = self.found.parsers.get((BugReport, self.source))
        return isinstance(report, BugReport) and report.is_open

    def read_json(self, document: dict[str, Any]) -> bool:
        sections = members(members(document.get("result")).get("output"))
        if _HEADING not in sections:
            return False
        self._shown = {key: str(said) for each in sections.values() for key, said in each.items()}
        self._shown[_HEADING] = ""
        self.finish()
        return True

    def finish(self) -> None:
        shown, host, failures = self._shown, self.source.host, self.found.failures
        is_unused = self._may_be_spare and shown.get("State") != "Active"
        if not is_unused and (problems := listed(_problems(shown))):
            failures.add("nic-link", f"For {self._link}, mlxlink shows {problems}", host)
        elif _HEADING in shown and not shown.keys() & {"Status Opcode", "Recommendation"}:
            failures.add_gap(
                f"mlxlink's output for {self._link} ends before its Troubleshooting Info.",
                "Give the whole output of mlxlink -d DEVICE -c.",
            )
        self.start()


def _problems(shown: dict[str, str]) -> Iterator[str]:
    if (state := shown.get("State", "Active")) != "Active":
        yield f"the state {state}"
    elif shown.get("Speed") == "IB-SDR":
        yield "the lowest speed, IB-SDR"
    opcode, said = shown.get("Status Opcode"), shown.get("Recommendation", "").rstrip(".")
    if figure(opcode) or (opcode is None and said and not said.startswith("No issue")):
        yield f'"{said}"' if said else f"the status {opcode}"
    for key, most in _MOST_ERRORS.items():
        if (figure(shown.get(key)) or 0) > most:
            yield f"{key} {shown[key]} (over {most:g})"
    drops, days = figure(shown.get(_DROPS)) or 0, (figure(shown.get(_MINUTES)) or 0) / _DAY
    if drops >= _FEWEST_FLAPS and drops > days:
        yield f"that it went down {drops:.0f} times"
