"""How far a figure moves between two healthy runs, and so how large a change must be to count.

A change is the logarithm of a ratio of speeds, so a loss is negative, also for a latency.
Noise is never taken from the changes themselves, as an uneven loss would then hide itself.
"""

import math
from enum import StrEnum
from statistics import NormalDist

TOLERANCE_PERCENT = 2.0
# For each of three families of tests: of racks, of the fleet, and of single GPUs.
_FALSE_ALARMS = 0.001
_MEDIAN_OVER_MEAN = math.sqrt(math.pi / 2)
# Some noise is common to all racks of a run, and no number of racks averages it out.
_LEAST_FLEET_SHARE = 0.5


class Kind(StrEnum):
    PAIR = "pair copies"
    LARGE = "large collectives"
    MEDIUM = "alltoall and medium sizes"
    HOST = "NIC and host copies"
    NETWORK = "collectives across racks"
    LATENCY = "latency"

    @property
    def noise(self) -> float:
        """The standard deviation of the change between two runs."""
        return math.sqrt(2) * _ONE_RUN[self]


# docs/reference/cli.md#diff gives the published spread behind each.
_ONE_RUN = {
    Kind.PAIR: 0.005,
    Kind.LARGE: 0.01,
    Kind.MEDIUM: 0.025,
    Kind.HOST: 0.03,
    Kind.NETWORK: 0.1,
    Kind.LATENCY: 0.1,
}


def deviations(tests: int) -> float:
    """How many standard deviations noise rarely reaches in any of so many tests (Bonferroni)."""
    return -NormalDist().inv_cdf(_FALSE_ALARMS / 2 / max(1, tests))


def fleet_share(racks: int) -> float:
    """The noise of the median of so many racks, over that of one."""
    return max(_LEAST_FLEET_SHARE, _MEDIAN_OVER_MEAN / math.sqrt(racks))
