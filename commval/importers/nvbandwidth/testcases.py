"""What nvbandwidth's test cases measure, and what it leaves unsaid about a run."""

import re

from commval.api.model import Direction, Engine
from commval.importers.model.runs import CopyRun, PairCopy
from commval.units import MIB

UNNAMED_HOST = "unnamed-host"
WRONG_DATA = "Invalid value when checking the pattern"
CONFIDENTIAL = "confidential computing"
_SMALL_BUFFER = "smaller than the default buffer size"

# Other test cases print GPU-by-GPU tables too, of latency or of copies to the host, and titles
# are wrong in places. Only the name tells them apart.
_PAIR_TEST = re.compile(
    r"(?:multinode_)?device_to_device_(?P<both>bidirectional_)?memcpy"
    r"_(?P<direction>read|write)_(?P<engine>ce|sm|tma)"
)


def read_warning(run: CopyRun, text: str) -> None:
    if _SMALL_BUFFER in text and not run.buffer_size:
        run.limit, run.buffer_assumed = "a buffer smaller than the default", False
    elif "encrypted bounce buffers" in text:
        run.limit = CONFIDENTIAL


def complete(run: CopyRun) -> CopyRun:
    """Fills in what follows from the names and the version."""
    if run.buffer_assumed:
        old = re.match(r"v?0\.[1-6]\b", run.versions.get("nvbandwidth", ""))
        run.buffer_size = (64 if old else 512) * MIB
    for test in run.tests:
        if kind := _PAIR_TEST.fullmatch(test.name):
            direction = Direction(kind["direction"])
            test.pairs = PairCopy(
                direction,
                Engine.COPY_ENGINE if kind["engine"] == "ce" else Engine.KERNEL,
                # The row is the GPU that issues the copy, whichever way the title's arrow points.
                rows_send=direction is Direction.WRITE,
                two_way=bool(kind["both"]),
                summed=bool(kind["both"]) and "Total" in test.title,
                unusual=kind["engine"] == "tma",
            )
    return run
