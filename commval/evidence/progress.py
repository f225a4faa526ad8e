"""The line in a launcher's log that says how far the run has come. No verdict rests on it.

It holds only fixed words, numbers and the run's own nodes, so nothing of `env` can be in it.
"""

from collections.abc import Collection

from commval.api.status import GroupProgress

PROGRESS_PREFIX = b"[progress] "


def progress_line(progress: GroupProgress) -> bytes:
    return PROGRESS_PREFIX + progress.model_dump_json(exclude_defaults=True).encode() + b"\n"


def last_progress(log: bytes, nodes: Collection[str]) -> GroupProgress | None:
    """None if it has none: a launcher of an older image writes none."""
    for line in reversed(log.splitlines()):
        if line.startswith(PROGRESS_PREFIX):
            try:
                found = GroupProgress.model_validate_json(
                    line[len(PROGRESS_PREFIX) :], extra="ignore"
                )
            except ValueError:
                continue
            if all(each.node in nodes for finding in found.findings for each in finding.suspects):
                return found
    return None
