"""What to say about a speed that misses its bound, or has none."""

from commval.judge.bounds import Bound
from commval.judge.model.candidate import finding
from commval.judge.words import figure
from commval.report.model import Finding, FindingKind

SLOW_GROUP = (
    "Pull no compute tray yet. Check the switches, the GPUs' clocks and temperatures, and the "
    "NCCL version and settings. Only mnnvl-bandwidth can single out a GPU, so see that it ran."
)
_SLOW_HOST = "Check the hosts' CPU load, limits and pinning before the fabric. "
_MAKE_A_BASELINE = "`commval baseline`"
GIVE_A_BASELINE = f"the output of {_MAKE_A_BASELINE} for a known-good run of the same shape"


def shortfall(what: str, measured: float, bound: Bound, *, latency: bool = False) -> Finding:
    unit, side = ("µs", "above") if latency else ("GB/s", "below")
    return finding(
        FindingKind.HIGH_LATENCY if latency else FindingKind.LOW_BANDWIDTH,
        f"{what} {'took' if latency else 'reached'} {figure(measured)} {unit}, "
        f"{side} {figure(bound.value)} {unit} ({bound.source}).",
        (_SLOW_HOST if latency else "") + SLOW_GROUP,
        measured=measured,
        expected=bound.value,
        unit=unit,
        expected_from=bound.source,
    )


def asks_for_a_bound(found: Finding) -> bool:
    """Whether all that it lacks is a figure to judge speed by."""
    return found.kind is FindingKind.NOT_TESTED and _MAKE_A_BASELINE in found.next_step
