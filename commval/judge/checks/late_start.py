"""GPUs that were not ready at the first reading, and were by the last, have no fault."""

from collections.abc import Collection, Iterator

from commval.judge.candidate import blameless
from commval.judge.observation import Note, Observation
from commval.judge.run import GroupRun
from commval.report.model import FindingKind


def started_late(run: GroupRun, ranks: Collection[int], what: str) -> Iterator[Observation]:
    message = f"{what} on {run.roster.names(ranks)} when the run began"
    yield Note(f"{message}.")
    excuse = blameless(
        FindingKind.SETUP_ERROR,
        f"{message}, so its speed says nothing about the hardware.",
        "Run again, now that the GPUs are ready. After a boot, give them a few minutes.",
    )
    excuse.not_ready = run.roster.parts_named(ranks)
    yield excuse
