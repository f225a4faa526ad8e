"""The driver's Xid errors: how they are written, and what each means. The table is xids.yaml."""

import re
from collections.abc import Iterator
from functools import cache
from importlib.resources import files

import yaml

from commval.api.model import Model
from commval.evidence.model import LoggedXid
from commval.report.model import FindingKind

# The kernel's line, or a rank's `NVML reports Xid (PCI:address): 149, on uuid`. Not an SXid.
_LINE = re.compile(r"(?:NVRM: )?\bXid \((?:PCI:)?([^)\s]{1,20})[^)\n]{0,40}\): (\d{1,4})\b.{0,400}")


class XidRule(Model):
    xids: list[int] = []
    line: re.Pattern[str] | None = None
    kind: FindingKind | None = None
    """None if it blames nobody."""
    needs_witness: bool = False
    """Whether it may be harmless, and so counts only beside another sign of a fault."""
    echo: bool = False
    """Whether healthy GPUs log it too, when a peer fails."""
    meaning: str = ""
    next_step: str = ""


_HARMLESS = XidRule()


@cache
def _rules() -> list[XidRule]:
    rows = yaml.safe_load(files(__package__).joinpath("xids.yaml").read_text("utf-8"))
    return [XidRule.model_validate(row) for row in rows]


def xid_rule(logged: LoggedXid) -> XidRule:
    for rule in _rules():
        if logged.xid in rule.xids and (rule.line is None or rule.line.search(logged.line or "")):
            return rule
    return _HARMLESS


def xids_in(text: str) -> Iterator[LoggedXid]:
    for found in _LINE.finditer(text):
        yield LoggedXid(xid=int(found[2]), pci_address=found[1], line=found[0].rstrip())
