"""Tells a launch which values to keep out of its text, and which are no secret."""

from commval.catalogue.plan import Plan
from commval.evidence.redaction import Redactor, hiding
from commval.judge.advice.signatures import signatures
from commval_workloads.supervisor.mpi.config import LaunchConfig
from commval_workloads.supervisor.mpi.watch import GAVE_UP_WAITING, PEER_GONE

_XID_WORDS = "NVRM: NVML reports Xid (PCI Fatal Nonfatal"


def guarded_environment(plan: Plan, config: LaunchConfig) -> dict[str, str]:
    """Hiding the words by which a failure is recognised would change the verdict."""
    patterns = [PEER_GONE, GAVE_UP_WAITING, *(each.pattern for each in signatures().values())]
    public = [*plan.nodes, _XID_WORDS, *(pattern.pattern for pattern in patterns)]
    return config.environment | hiding(plan.env_names or [], public)


def own_redactor(plan: Plan, config: LaunchConfig) -> Redactor:
    """For what mpirun and the supervisor say. A launcher pod is given no values to leak."""
    return Redactor(guarded_environment(plan, config))
