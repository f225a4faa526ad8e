"""How fast the machine is from moment to moment, by the CPU time of one fixed piece of work.

A shared machine's speed drifts by more than the differences that a comparison of sizes looks for.
"""

import gc
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from commval.evidence.framing import encode_evidence, read_evidence
from commval.judge import judge_group
from lab.simulated_rack import rack_evidence, rack_plan

_REST_SECONDS = 0.5


class SpeedGauge:
    """Samples in a process of its own, whose heap is the same whatever is being measured."""

    def __init__(self, stack: ExitStack, folder: Path) -> None:
        self._samples = folder / "speed-gauge"
        output = stack.enter_context(self._samples.open("w"))
        process = subprocess.Popen([sys.executable, "-m", __name__], stdout=output)
        stack.callback(process.wait)
        stack.callback(process.kill)

    def work_ms(self, began: float, seconds: float) -> float:
        """What the fixed work took on average, in this span of `time.monotonic`."""
        whole_lines = self._samples.read_text().split("\n")[:-1]
        samples = (map(float, line.split()) for line in whole_lines)
        first, last = began - _REST_SECONDS, began + seconds + _REST_SECONDS
        return 1000 * statistics.mean(took for at, took in samples if first <= at <= last)


def _sample_for_ever() -> None:
    """The work is judging one rack. Less would fit the CPU's cache, and miss much of the drift."""
    plan = rack_plan()
    log = encode_evidence(rack_evidence(plan))
    gc.disable()
    while True:
        began = time.thread_time()
        judge_group(plan, read_evidence(log))
        print(time.monotonic(), time.thread_time() - began, flush=True)
        time.sleep(_REST_SECONDS)


if __name__ == "__main__":
    _sample_for_ever()
