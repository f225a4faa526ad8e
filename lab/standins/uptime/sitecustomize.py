"""A node that booted a day ago, whenever the lab's machine did. Python loads it from PYTHONPATH."""

import time

_real = time.clock_gettime


def _clock_gettime(clock: int, /) -> float:
    return _real(clock) + 86400 * (clock == time.CLOCK_BOOTTIME)


time.clock_gettime = _clock_gettime
