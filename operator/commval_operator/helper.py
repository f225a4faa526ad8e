"""A second process that calls functions for the operator, one at a time.

Judging is most of the operator's CPU time. In the operator's own process it would keep the GIL
from every other step, and slow down as a larger fleet scatters the heap.
"""

import gc
import logging
import pickle
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from io import BufferedRWPair
from typing import ParamSpec, TypeVar, cast

from commval_operator.logs import configure_logging

_P = ParamSpec("_P")
_T = TypeVar("_T")
_PATIENCE_SECONDS = 60
_EXIT_SECONDS = 5


class HelperError(Exception):
    """The function raised, or its process ended or hung."""


@dataclass(frozen=True)
class _Child:
    process: subprocess.Popen[bytes]
    stream: BufferedRWPair


class Helper:
    """Starts when first called, and again after it has ended. It ends with its caller."""

    def __init__(self, patience_seconds: float = _PATIENCE_SECONDS) -> None:
        self._patience_seconds = patience_seconds
        self._lock = threading.Lock()
        self._child: _Child | None = None

    def call(self, function: Callable[_P, _T], *args: _P.args, **kwargs: _P.kwargs) -> _T:
        """The function, its arguments and its result must pickle."""
        with self._lock:
            stream = self._running().stream
            try:
                _send(stream, partial(function, *args, **kwargs))
                value, failure = pickle.load(stream)
            except TimeoutError:
                self._stop()
                silence = f"the helper process gave no answer in {self._patience_seconds:g}s"
                raise HelperError(silence) from None
            except (OSError, EOFError, pickle.UnpicklingError):
                status = self._stop(_EXIT_SECONDS)
                raise HelperError(f"the helper process ended with status {status}") from None
            except BaseException:
                self._stop()  # Half a message would garble the next one.
                raise
        if failure:
            error = HelperError(value)
            error.add_note(failure)
            raise error
        return cast(_T, value)

    def close(self) -> None:
        with self._lock:
            self._stop()

    def _running(self) -> _Child:
        if self._child and self._child.process.poll() is None:
            return self._child
        self._stop()
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.settimeout(self._patience_seconds)
            # In a session of its own, so that Ctrl-C lets the steps that have begun end.
            command = [sys.executable, "-m", __name__, str(self._patience_seconds)]
            process = subprocess.Popen(command, stdin=theirs.fileno(), start_new_session=True)
            self._child = _Child(process, ours.makefile("rwb"))
        return self._child

    def _stop(self, grace_seconds: float = 0) -> int | None:
        child, self._child = self._child, None
        if child is None:
            return None
        with suppress(subprocess.TimeoutExpired):
            child.process.wait(grace_seconds)
        child.process.kill()
        with suppress(OSError):
            child.stream.close()
        return child.process.wait()


def _send(stream: BufferedRWPair, message: object) -> None:
    pickle.dump(message, stream, pickle.HIGHEST_PROTOCOL)
    stream.flush()


def _outcome(work: Callable[[], object]) -> tuple[object, str | None]:
    """An exception travels as text, as not every one pickles."""
    try:
        return work(), None
    except Exception as error:
        return repr(error), traceback.format_exc()


def _serve(patience_seconds: float) -> None:
    # Evidence is a short-lived tree of many objects, with no cycles to look for.
    gc.set_threshold(100_000)
    caller = socket.socket(fileno=sys.stdin.fileno())
    with suppress(OSError, EOFError, pickle.UnpicklingError), caller.makefile("rwb") as stream:
        while True:
            work = pickle.load(stream)
            # SIGALRM ends a call that hangs after its caller has gone.
            signal.setitimer(signal.ITIMER_REAL, patience_seconds + _EXIT_SECONDS)
            _send(stream, _outcome(work))
            signal.setitimer(signal.ITIMER_REAL, 0)
            del work


if __name__ == "__main__":
    configure_logging("warning")
    try:
        _serve(float(sys.argv[1]))
    except Exception:
        logging.getLogger("commval_operator.helper").exception("the helper process failed")
        sys.exit(1)
