"""The process that judges: whatever becomes of it, the next call gets its own answer."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from commval_operator.helper import Helper, HelperError


@pytest.fixture
def helper():
    with closing(Helper()) as made:
        yield made


def test_calls_share_one_other_process_and_each_gets_its_own_answer(helper):
    texts = [bytes([letter]) * 500_000 for letter in b"abcdefgh"]
    first = helper.call(os.getpid)
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda text: helper.call(bytes.upper, text), texts))
    assert answers == [text.upper() for text in texts]
    assert helper.call(os.getpid) == first != os.getpid()


def test_an_exception_comes_back_with_its_traceback_and_the_process_goes_on(helper):
    first = helper.call(os.getpid)
    with pytest.raises(HelperError, match=r"ValueError.*'nine'") as raised:
        helper.call(int, "nine")
    assert raised.value.__notes__[0].startswith("Traceback")
    assert helper.call(os.getpid) == first


@pytest.mark.parametrize(
    ("call", "status"), [((signal.raise_signal, signal.SIGKILL), -9), ((sys.exit, 3), 3)]
)
def test_a_process_that_ends_in_a_call_fails_that_call_alone(helper, call, status):
    with pytest.raises(HelperError, match=f"ended with status {status}$"):
        helper.call(*call)
    assert helper.call(abs, -1) == 1


def test_a_process_that_ended_between_calls_fails_none(helper):
    first = helper.call(os.getpid)
    os.kill(first, signal.SIGKILL)
    os.waitid(os.P_PID, first, os.WEXITED | os.WNOWAIT)
    assert helper.call(os.getpid) != first


def test_a_process_that_hangs_is_given_up():
    with closing(Helper(patience_seconds=0.2)) as helper:
        with pytest.raises(HelperError, match=r"no answer in 0\.2s"):
            helper.call(time.sleep, 60)
        helper._patience_seconds = 60
        assert helper.call(abs, -1) == 1


def test_a_call_that_was_only_half_sent_does_not_garble_the_next(helper):
    with pytest.raises(TypeError, match="pickle"):
        helper.call(len, [b"x" * 500_000, threading.Lock()])
    assert helper.call(abs, -1) == 1


def test_a_call_that_it_cannot_read_is_logged_as_json(capfd):
    class Unreadable:
        def __reduce__(self):
            return __import__, ("not_installed",)

    with closing(Helper()) as helper, pytest.raises(HelperError, match=r"status 1$"):
        helper.call(id, Unreadable())
    assert "not_installed" in json.loads(capfd.readouterr().err)["exception"]


@pytest.mark.parametrize(
    "ending",
    [
        "os.kill(os.getpid(), 9)",
        pytest.param(
            "helper.call(exec, 'import os, time; os.kill(os.getppid(), 9); time.sleep(300)')",
            marks=pytest.mark.slow,
        ),
    ],
    ids=["idle", "hung"],
)
def test_it_ends_quietly_when_its_caller_is_killed(ending):
    code = (
        "import os; from commval_operator.helper import Helper; helper = Helper(10); "
        f"print(helper.call(abs, -1), flush=True); {ending}"
    )
    # The helper holds both pipes too, so they end only once it has.
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (-9, b"1\n", b"")
