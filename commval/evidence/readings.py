"""Joins what a passive reading printed on each node into the evidence of their group."""

from collections import defaultdict
from collections.abc import Mapping

from commval.evidence.framing import log_excerpt, read_evidence
from commval.evidence.model import Evidence, Fault, FaultKind

READING_SECONDS = 30
"""The longest that a reader waits for NVML."""
_CHECK_ACCESS = (
    "Check that nvidia-smi works there. In a cluster, check the chart's passive values with "
    "`commval doctor`."
)


def unread(message: str, next_step: str = _CHECK_ACCESS) -> Fault:
    """Why a node has no reading."""
    return Fault(kind=FaultKind.SETUP, message=message, next_step=next_step)


def joined_readings(outputs: Mapping[str, bytes | Fault]) -> Evidence:
    """`outputs` has each node's log, or why there is none. One cause on many nodes is one fault."""
    parts, readings = [], []
    alike: dict[str, dict[str, Fault]] = defaultdict(dict)
    for node, output in outputs.items():
        part = _evidence_in(output)
        parts.append(part)
        readings += [each.model_copy(update={"node": node}) for each in part.health_after]
        for fault in part.faults:
            alike[fault.message][node] = fault
    faults = []
    for by_node in alike.values():
        first = next(iter(by_node.values()))
        changes = {"nodes": list(by_node), "next_step": first.next_step or _CHECK_ACCESS}
        faults.append(first.model_copy(update=changes))
    return Evidence(
        health_after=readings,
        faults=faults,
        started_at=min(filter(None, (each.started_at for each in parts)), default=None),
        ended_at=max(filter(None, (each.ended_at for each in parts)), default=None),
        complete=True,
    )


def _evidence_in(output: bytes | Fault) -> Evidence:
    if isinstance(output, Fault):
        return Evidence(faults=[output])
    if (evidence := read_evidence(output)).complete:
        return evidence
    fault = unread(
        "The reader printed no reading that this commval can use",
        "Read the log excerpt, and check that the workloads image is of the operator's version.",
    )
    fault.log_excerpt = log_excerpt(output) or None
    return Evidence(faults=[fault])
