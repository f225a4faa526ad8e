"""Small helpers for the operator's messages."""

from collections.abc import Sequence

from commval.report.model import Finding, FindingKind


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def some(items: Sequence[str], most: int = 5, separator: str = ", ") -> str:
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return separator.join(items[:most]) + rest


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def sentence(text: str) -> str:
    return text.rstrip(". \n") + "."


def setup_error(message: str, next_step: str) -> Finding:
    return Finding(
        kind=FindingKind.SETUP_ERROR, message=sentence(clipped(message, 2000)), next_step=next_step
    )


def unreadable_report(config_map: str) -> Finding:
    return setup_error(
        f"The report in ConfigMap {config_map} is damaged, or from a later commval",
        "Upgrade commval, or run the validation again.",
    )
