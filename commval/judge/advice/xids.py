"""The driver's Xid errors: how they are written, and what each means. The table is xids.yaml."""

import re
from collections.abc import Iterator
from functools import cache
from importlib.resources import files

import yaml

from commval.api.model import Model
from commval.evidence.model import LoggedXid
from commval.judge.advice.mentions import in_doubt, reported
from commval.report.model import FindingKind, Remedy, Verdict

# The kernel's line, or a rank's `NVML reports Xid (PCI:address): 149, on uuid`. Not an SXid.
_LINE = re.compile(
    r"(?:NVRM: )?\bXid \((?:PCI:)?([\da-fA-F:.]{1,20})(?: [^)\n]{1,40})?\): (\d{1,4})\b.{0,400}"
)
# Kubernetes' device plugin and dcgm-exporter, which give only the number.
_RELAYED = re.compile(
    r"(?:XidCriticalError: Xid=|DCGM_FI_DEV_XID_ERRORS(?:\{[^{}]{0,900}\})?\s"
    r'|[{,]err_code="(?=\d+",err_msg=)|[{,] ?xid="(?=[^{}]{0,900}\}\s[1-9]))([1-9]\d{0,3})\b'
)
RELAYED_KEYWORDS = frozenset({"xid=", "_xid_errors", ",err_msg="})
"""One of them is in the lower case of every such line."""
_LINK = re.compile(r"\b[Ll]ink (\d\d?)\b")
_CAUSE = re.compile(r"caused by previous Xid (\d{1,4})\b")
_REGISTERS = re.compile(r"[Ll]ink -?\d\d? ?\(((?:0x[\da-fA-F]{1,8}\b,? ?)+)")


class XidRule(Model):
    name: str
    xids: list[int] = []
    line: re.Pattern[str] | None = None
    after: list[FindingKind] = []
    """The kinds of the earlier Xid that the line names as its cause."""
    reasons: list[int] = []
    """Why a link went down: bits 20-25 of the line's first register."""
    only_bits: list[int] = []
    """For each of the line's registers, the bits that may be set. At least one must be."""
    kind: FindingKind | None = None
    """None if it is harmless."""
    needs_witness: bool = False
    """Whether it may be harmless, and so counts only beside another sign of a fault."""
    echo: bool = False
    """Whether healthy GPUs log it too, when a peer fails."""
    far_end: bool = False
    """Whether its reason points at the device at the other end of the link."""
    meaning: str = ""
    next_step: str = ""
    remedy: Remedy | None = None

    @property
    def blames(self) -> bool:
        return self.kind is not None and self.kind.verdict is Verdict.FAILED

    def fits(self, xid: int, line: str) -> bool:
        if xid not in self.xids or (self.line and not self.line.search(line)):
            return False
        if self.after:
            cause = previous_xid(line)
            return cause is not None and xid_rule(LoggedXid(xid=cause)).kind in self.after
        if self.reasons:
            return any(first >> 20 & 0x3F in self.reasons for first in _registers(line)[:1])
        if self.only_bits:
            registers = _registers(line)
            stray = (value & ~bits for value, bits in zip(registers, self.only_bits, strict=True))
            return len(registers) == len(self.only_bits) and any(registers) and not any(stray)
        return True


@cache
def _rules() -> dict[str, XidRule]:
    rows = yaml.safe_load(files(__package__).joinpath("xids.yaml").read_text("utf-8"))
    return {row["name"]: XidRule.model_validate(row) for row in rows}


def xid_rule(logged: LoggedXid) -> XidRule:
    rules = _rules()
    if logged.rule is not None:
        return rules.get(logged.rule, rules["unknown"])
    fitting = (rule for rule in rules.values() if rule.fits(logged.xid, logged.line or ""))
    return next(fitting, rules["unknown"])


def xids_in(text: str) -> Iterator[LoggedXid]:
    for found in reported(_LINE, text):
        line, link = found[0].rstrip(), _LINK.search(found[0])
        number = int(link[1]) if link else None
        yield LoggedXid(xid=int(found[2]), pci_address=found[1], line=line, link=number)


def may_hold_a_fatal_xid(text: str) -> bool:
    """Whether it has such a line, behind words that make it look like a mere mention."""
    lines = (found[0] for found in in_doubt(_LINE, text))
    return any(xid_rule(each).blames for line in lines for each in xids_in(line))


def relayed_xid(text: str) -> int | None:
    """An Xid that another tool reports by its number alone, unless that is harmless."""
    numbers = (int(found[1]) for found in reported(_RELAYED, text))
    return next((each for each in numbers if xid_rule(LoggedXid(xid=each)).kind), None)


def previous_xid(line: str) -> int | None:
    """The Xid that this line names as its cause."""
    return int(found[1]) if (found := _CAUSE.search(line)) else None


def _registers(line: str) -> list[int]:
    """The numbers in brackets after the link's."""
    found = _REGISTERS.search(line)
    return [int(each, 16) for each in found[1].replace(",", " ").split()] if found else []
