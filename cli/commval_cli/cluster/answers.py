"""What one of `doctor`'s checks says."""

from dataclasses import dataclass
from enum import StrEnum


class Health(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Answer:
    health: Health
    message: str
    remedy: str | None = None
    values: str | None = None
    """Helm values that carry the remedy out, as YAML."""
