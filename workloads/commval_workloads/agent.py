"""Run on a host by the supervisor: says who the host is, and ends what a launch left there."""

import argparse
import json
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from commval import __version__
from commval_workloads.control.environment import load_environment
from commval_workloads.control.watchdog import RUN_VARIABLE

ANSWER_PREFIX = "commval-agent:"
_NODE_VARIABLE = (
    "COMMVAL_NODE_NAME"  # commval.evidence.framing has it too, but takes long to import
)
_PATIENCE_SECONDS = 2.0


def processes_of(run: str) -> list[int]:
    """The live processes that inherited this launch's random name."""
    mark = f"{RUN_VARIABLE}={run}".encode()
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if mark in path.read_bytes().split(b"\0"):
                found.append(int(path.parent.name))
    return found


def end_processes(run: str) -> list[int]:
    """Returns those that would not die, as one that is stuck in a driver may not."""
    give_up = time.monotonic() + _PATIENCE_SECONDS
    while (left := processes_of(run)) and time.monotonic() < give_up:
        for pid in left:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.02)
    return left


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--end", metavar="RUN", help="the launch whose processes to end")
    run = parser.parse_args().end
    saved = load_environment()
    answer = {
        "version": __version__,
        "instance": saved.instance if saved else None,
        "node": saved.variables.get(_NODE_VARIABLE) if saved else None,
        "survivors": len(end_processes(run)) if run else 0,
    }
    print(f"\n{ANSWER_PREFIX}{json.dumps(answer)}")


if __name__ == "__main__":
    main()
