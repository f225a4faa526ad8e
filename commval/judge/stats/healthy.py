"""What the healthy parts of a group reach, and how far under that a part must be to be slow."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

FINE_RATIO = 0.97
"""Pairs measured alone spread under 1%, and one dead link of 18 leaves 0.944."""
MAD_TO_SIGMA = 1.4826
TINY = 1e-9
# A spread that was estimated from few values is often too small.
_FEW_VALUES = 6


@dataclass(frozen=True)
class Healthy:
    gbps: float
    ratio: float

    @property
    def least_gbps(self) -> float:
        return self.gbps * self.ratio


def fastest_quarter(levels: Floats) -> float:
    """Its median, which is healthy until seven eighths are slow."""
    best_first = -np.sort(-levels[np.isfinite(levels)])
    return float(best_first[(len(best_first) - 1) // 8]) if len(best_first) else 0.0


def healthy(values: Floats, start: float, noise: float, sigmas: float = 5.0) -> Healthy:
    """Grows a cluster down from `start` for as long as its own spread takes in more values.

    A gap ends it, so slow parts do not widen the margin, however many they are. `noise` is a
    relative standard deviation that is known from elsewhere.
    """
    found, members = Healthy(start, min(FINE_RATIO, math.exp(-sigmas * noise))), 0
    while len(cluster := values[values >= max(found.least_gbps, TINY)]) > members:
        members, logs = len(cluster), np.log(cluster)
        middle = float(np.median(logs))
        spread = float(logs.std())
        sigma = max(noise, spread * (1 + _FEW_VALUES / (members + 2)))
        found = Healthy(math.exp(middle), min(FINE_RATIO, math.exp(-sigmas * sigma)))
    return found
