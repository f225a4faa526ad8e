"""What a test can have a pod do in place of running its command."""

from collections.abc import Callable
from dataclasses import dataclass

from lab.api import Object

JOB_NAME_LABEL = "training.kubeflow.org/job-name"
ROLE_LABEL = "training.kubeflow.org/job-role"
INDEX_LABEL = "training.kubeflow.org/replica-index"


@dataclass(frozen=True)
class Script:
    """Start no process: write `log`, then exit, or stay running and ready if `exit_code` is None.

    With `log=None` the node has lost the log, and asking for it is an error.
    """

    log: bytes | str | None = b""
    exit_code: int | None = 0


@dataclass(frozen=True)
class Stuck:
    """Never start the container, for as long as a rule says so."""

    reason: str = "ImagePullBackOff"
    message: str = "Back-off pulling image"


IDLE = Script(exit_code=None)

Behaviour = Script | Stuck
Rule = Callable[[Object], Behaviour | None]
"""Given a pod that is about to start, says what it does; None leaves it to the other rules."""


def role(pod: Object) -> str:
    """`launcher` or `worker` for a pod of an MPIJob, and empty for any other."""
    return str(pod["metadata"].get("labels", {}).get(ROLE_LABEL, ""))
