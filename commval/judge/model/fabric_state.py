"""What a GPU's reading says of its place in the fabric, and when a passive one cannot be judged."""

from collections import Counter
from collections.abc import Mapping

from commval.evidence.model import GpuHealth
from commval.judge.model.parts import Part

UNFINISHED = {1: "registration has not started", 2: "registration has not finished"}
COMPLETED = 3
# A driver in a container loads minutes after the boot, and links train after that.
_BOOTING_SECONDS = 15 * 60
_TRUE, _FALSE = 1, 2
# (shift, the value that is bad, what it means) for the two-bit fields of the health mask.
_MASK_FLAGS = (
    (0, _TRUE, "bandwidth is degraded"),
    (2, _TRUE, "routes are being recovered"),
    (4, _TRUE, "a route is unhealthy"),
    (6, _TRUE, "an access timeout is being recovered"),
    (12, _FALSE, "no partition is assigned"),
    (14, _FALSE, "the fabric manager is not connected"),
)
# Healthy GPUs show these while the fabric works round a peer that failed.
RECOVERING = {meaning for shift, _, meaning in _MASK_FLAGS if shift in (2, 6)}
_SUMMARIES = {2: "its summary is unhealthy", 3: "its summary is limited capacity"}
# A switch that is out, or a cable to it, causes these on every GPU that it serves.
DEGRADED = {meaning for shift, _, meaning in _MASK_FLAGS if shift in (0, 4)} | {_SUMMARIES[3]}
# A fabric manager that restarts causes these, under jobs that go on running.
_UNMANAGED = {meaning for shift, _, meaning in _MASK_FLAGS if shift in (12, 14)}


def shows_fabric(reading: GpuHealth) -> bool:
    return reading.error is None or reading.fabric_state is not None


def cluster_of(reading: GpuHealth) -> str | None:
    return reading.domain if reading.fabric_state == COMPLETED else None


def flags_of(reading: GpuHealth) -> list[str]:
    if reading.fabric_state in UNFINISHED:
        return [UNFINISHED[reading.fabric_state]]
    if reading.fabric_state != COMPLETED:
        return []
    mask = reading.health_mask or 0
    flags = [meaning for shift, bad, meaning in _MASK_FLAGS if mask >> shift & 3 == bad]
    if (misconfiguration := mask >> 8 & 15) >= 2:
        flags.append(f"it is misconfigured (code {misconfiguration})")
    if reading.fabric_status:
        status = reading.fabric_status_text or reading.fabric_status
        flags.append(f"registration failed with status {status}")
    if not flags and reading.health_summary in _SUMMARIES:
        flags.append(_SUMMARIES[reading.health_summary])
    return flags


def unsettled_in(readings: Mapping[Part, GpuHealth], *, one_clique: bool) -> dict[Part, str]:
    """The GPUs whose links and fabric a passive reading cannot judge, each with its problem."""
    # Without a switch, a GPU in MIG mode also takes down its peers' links to it.
    with_mig = {gpu.node for gpu, each in readings.items() if each.has_mig}
    uptimes = ((gpu, each.uptime_seconds) for gpu, each in readings.items())
    new = {gpu for gpu, seconds in uptimes if seconds is not None and seconds < _BOOTING_SECONDS}
    cliques = {gpu: (cluster_of(e), e.clique_id) for gpu, e in readings.items() if cluster_of(e)}
    steady = [own for gpu, own in cliques.items() if gpu not in new and gpu.node not in with_mig]
    usual, found = dict(Counter(steady or cliques.values()).most_common(1)), {}
    # While the trays that have just booted outvote the others, neither side is known to be apart.
    new |= set(readings) if usual.keys() - dict(Counter(cliques.values()).most_common(1)) else set()
    for gpu, each in readings.items():
        is_outside = one_clique and shows_fabric(each) and cliques.get(gpu) not in usual
        is_apart, flags = is_outside or not all(link.active for link in each.links), flags_of(each)
        if each.fabric_state in UNFINISHED or (gpu in new and (is_apart or flags)):
            found[gpu] = "still-starting"
        elif is_apart and gpu.node in with_mig:
            found[gpu] = "under-mig"
        elif _UNMANAGED.intersection(flags):
            found[gpu] = "fabric-unmanaged"
    return found
