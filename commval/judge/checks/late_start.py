"""GPUs that were only not ready yet have no fault."""

from collections.abc import Collection, Iterator

from commval.judge.model.candidate import blameless
from commval.judge.model.observation import Note, Observation
from commval.judge.model.run import GroupRun
from commval.report.model import FindingKind

UNFINISHED = {1: "registration has not started", 2: "registration has not finished"}


def still_starting(run: GroupRun) -> set[int]:
    """In a file, the GPUs of hosts where none has registered yet. Nobody waited for them.

    One GPU that lags behind its host's others is a fault, and so is any after a live run's wait.
    """
    if not run.plan.imported:
        return set()
    waiting = {each.rank for each in run.evidence.health_after if each.fabric_state in UNFINISHED}
    hosts = run.roster.by_node.values()
    return {rank for ranks in hosts if waiting.issuperset(ranks) for rank in ranks}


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
