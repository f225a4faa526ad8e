"""Small helpers for the operator's messages."""

from commval.report.model import Finding, FindingKind
from commval.words import clipped


def sentence(text: str) -> str:
    return text.rstrip(". \n") + "."


def setup_error(message: str, next_step: str) -> Finding:
    return Finding(
        kind=FindingKind.SETUP_ERROR, message=sentence(clipped(message, 2000)), next_step=next_step
    )


def unreadable(what: str, config_map: str) -> Finding:
    return setup_error(
        f"The {what} in ConfigMap {config_map} is damaged, or from a later commval",
        "Upgrade commval, or run the validation again.",
    )
