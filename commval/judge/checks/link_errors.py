"""The errors that NVML saw during the run: Xids, counters that grew, and GPUs that vanished."""

from collections import defaultdict
from collections.abc import Iterator

from commval.evidence.model import GpuHealth
from commval.judge.advice.next_steps import CHECK_SWITCHES, pull
from commval.judge.advice.signatures import match_signature, signatures
from commval.judge.candidate import CandidateFinding, finding
from commval.judge.checks.faults import known_cause
from commval.judge.observation import Note, Observation
from commval.judge.roster import subject
from commval.judge.run import GroupRun
from commval.judge.words import listed
from commval.report.model import FindingKind

_NVLINK_XIDS = {74, *range(144, 151)}
_LOST_XID = 79
_CONSEQUENCE_XID = 45
# A link mends these by sending again, and a healthy one has a few.
_CORRECTED = {"crc", "replay"}
_CORRECTED_ALLOWANCE = 100
# What healthy GPUs see of a failing peer: requests that fail, and packets marked bad or dropped.
_ECHO_XID = 145
_ECHO_COUNTERS = {"remote", "discards"}


def check_link_errors(run: GroupRun) -> Iterator[Observation]:
    roster = run.roster
    readings: dict[int, list[GpuHealth]] = defaultdict(list)
    for reading in (*run.evidence.health_before, *run.evidence.health_after):
        if reading.rank in roster.ranks:
            readings[reading.rank].append(reading)
    for blame, ranks in roster.split([rank for rank in readings if _was_lost(readings[rank])]):
        seen = f"NVML lost {roster.names(ranks)}."
        yield known_cause(signatures()["gpu-lost"], seen, *run.health_keys, blame=blame)

    for rank in readings:
        for xid in _xids(readings[rank]):
            if xid not in (*_NVLINK_XIDS, _CONSEQUENCE_XID, _LOST_XID):
                yield Note(f"{roster.name(rank)} logged Xid {xid}, which is not NVLink's.")
    errors = {rank: dict(_errors(readings[rank])) for rank in readings}
    own = [rank for rank in errors if not all(errors[rank].values())]
    echoing = [rank for rank in errors if errors[rank] and all(errors[rank].values())]
    if roster.is_widespread(own):
        said = listed(error for rank in own for error in errors[rank])
        message = f"{roster.extent(own)} had NVLink errors during the run: {said}."
        found = finding(FindingKind.LINK_ERRORS, message, CHECK_SWITCHES)
        yield CandidateFinding(found, set(run.health_keys), shared_by=frozenset(own))
        own = []
    for erring, echo in ((own, False), (echoing, True)):
        for blame, ranks in roster.split(erring):
            said = listed(error for rank in ranks for error in errors[rank])
            message = f"{subject(blame, ranks, roster)} had NVLink errors during the run: {said}."
            found = finding(FindingKind.LINK_ERRORS, message, pull(blame), blame)
            yield CandidateFinding(found, set(run.health_keys), echo=echo)


def _was_lost(readings: list[GpuHealth]) -> bool:
    causes = (match_signature(each.error) for each in readings if each.error)
    return _LOST_XID in _xids(readings) or signatures()["gpu-lost"] in causes


def _xids(readings: list[GpuHealth]) -> list[int]:
    return sorted({event.xid for reading in readings for event in reading.xids})


def _errors(readings: list[GpuHealth]) -> Iterator[tuple[str, bool]]:
    """Each error of one GPU, and whether a failing peer would cause it too."""
    before, after = readings[0], readings[-1]
    for xid in _xids(readings):
        if xid in _NVLINK_XIDS:
            yield f"Xid {xid}", xid == _ECHO_XID
    earlier = {link.link: link.counters for link in before.links}
    for link in after.links:
        if link.counters == earlier.get(link.link, link.counters):
            continue
        for name, count in link.counters.items():
            start = earlier[link.link].get(name, count)
            if count - start > (_CORRECTED_ALLOWANCE if name in _CORRECTED else 0):
                rose = f"link {link.link} {name} rose from {start:,} to {count:,}"
                yield rose, name in _ECHO_COUNTERS
