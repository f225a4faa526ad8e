"""Runs PyTorch's `fr_trace` on a folder of dumps under caps, and reads which ranks it names.

It unpickles without restriction, so give it only dumps that you made.
"""

import importlib
import logging
import multiprocessing
import pickle
import re
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Literal

from commval.units import MIB
from lab.jobs.simulate import Job

MOST_MEMORY_MIB = 6144
_PACKAGE = "torch.distributed.flight_recorder"
_ABSENT = re.compile(r"(?:missing ranks: |missed FR dumps from ranks \()\{([\d, ]+)\}")
_CULPRIT = re.compile(r"Culprit rank (\d+); Error type: (\w+)")


@dataclass
class Outcome:
    ending: Literal["finished", "crashed", "capped"] = "finished"
    complaints: list[dict[int, str]] = field(default_factory=list)
    """The ranks of each, with what it holds against them."""
    seconds: float = 0
    """Without importing torch."""
    peak_mib: float = 0

    def answers(self, job: Job) -> bool:
        """Whether any of four readings is right: all that it names, or its first complaint, each
        with or without the ranks that differ only in their state."""
        for ignored in ("", "COLLECTIVE_STATE_MISMATCH"):
            named = [{r for r, why in each.items() if why != ignored} for each in self.complaints]
            readings = set[int]().union(*named), next(filter(None, named), set[int]())
            if any(map(job.is_answered_by, readings)):
                return True
        return False


class _Listener(logging.Handler):
    def __init__(self, outcome: Outcome) -> None:
        super().__init__()
        self._outcome = outcome

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        named = {int(rank): why for rank, why in _CULPRIT.findall(message)}
        if absent := _ABSENT.search(message):
            named |= {int(rank): "absent" for rank in absent[1].split(",")}
        if named:
            self._outcome.complaints.append(named)


def _out_of_time(*_: object) -> None:
    raise TimeoutError


def _analyze(folder: Path, most_seconds: int, answer: Connection) -> None:
    outcome = Outcome()
    program = importlib.import_module(f"{_PACKAGE}.fr_trace")
    utilities = importlib.import_module(f"{_PACKAGE}.components.utils")
    # It draws each batch of transfers with this optional package, and crashes without it.
    vars(utilities)["tabulate"] = lambda *_, **__: ""
    utilities.logger.logger.handlers = [_Listener(outcome)]
    utilities.logger.logger.propagate = False
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY_MIB * MIB,) * 2)
    signal.signal(signal.SIGALRM, _out_of_time)
    signal.alarm(most_seconds)
    started = time.perf_counter()
    try:
        program.main([str(folder), "--prefix", "trace_", "--allow-incomplete-ranks"])
    except (TimeoutError, MemoryError):
        outcome.ending = "capped"
    except Exception:
        outcome.ending = "crashed"
    signal.alarm(0)
    outcome.seconds = time.perf_counter() - started
    outcome.peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    answer.send(outcome)


def _in_a_fork(folder: Path, most_seconds: int) -> Outcome:
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_analyze, args=(folder, most_seconds, theirs))
    process.start()
    theirs.close()
    try:
        outcome: Outcome = ours.recv() if ours.poll(most_seconds + 30) else Outcome("capped")
    except EOFError:
        outcome = Outcome("crashed")
    finally:
        process.kill()
        process.join()
    return outcome


def serve() -> None:
    """Answers requests on standard input until it ends, so that torch is imported once."""
    logging.disable()
    importlib.import_module(f"{_PACKAGE}.fr_trace")
    logging.disable(logging.NOTSET)
    with suppress(EOFError):
        while True:
            pickle.dump(_in_a_fork(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
            sys.stdout.flush()


@cache
def _server() -> subprocess.Popen[bytes]:
    command = [sys.executable, "-c", f"from {__name__} import serve; serve()"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def fr_trace(folder: Path, most_seconds: int) -> Outcome:
    requests, answers = _server().stdin, _server().stdout
    assert requests
    assert answers
    pickle.dump((folder, most_seconds), requests)
    requests.flush()
    outcome: Outcome = pickle.load(answers)
    return outcome
