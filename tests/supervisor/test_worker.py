import json
import shlex
import subprocess
import sys
from pathlib import Path

from commval_workloads.control.watchdog import RUN_VARIABLE


def test_the_worker_saves_its_environment_privately_and_tells_sshd_where(tmp_path):
    sshd = tmp_path / "sshd"
    sshd.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    sshd.chmod(0o755)
    environment = {"PATH": f"{tmp_path}:/a b", "TMPDIR": str(tmp_path), "TOKEN": "secret"}
    command = [sys.executable, "-m", "commval_workloads.worker", "-p", "2200"]
    arguments = subprocess.check_output(command, env=environment, text=True).splitlines()
    assert arguments[:3] + arguments[4:] == ["-D", "-e", "-o", "-p", "2200"]
    assert "secret" not in arguments[3]
    session = dict(pair.split("=") for pair in shlex.split(arguments[3].removeprefix("SetEnv=")))
    saved = Path(session["COMMVAL_WORKER_ENV"])
    assert session["PATH"] == environment["PATH"]
    assert saved.stat().st_mode & 0o777 == 0o600
    assert json.loads(saved.read_text())[1]["TOKEN"] == "secret"


def test_the_agent_ends_one_launch_and_no_other(tmp_path):
    runs = [f"{tmp_path}-1", f"{tmp_path}-12"]
    ours, other = (subprocess.Popen(["/bin/sleep", "600"], env={RUN_VARIABLE: run}) for run in runs)
    try:
        command = [sys.executable, "-m", "commval_workloads.agent", "--end", runs[0]]
        assert '"survivors": 0' in subprocess.check_output(command, text=True)
        assert (ours.wait(60), other.poll()) == (-9, None)
    finally:
        for process in (ours, other):
            process.kill()
            process.wait()
