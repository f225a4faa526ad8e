"""`make demo` and `make lab`, as a user runs and interrupts them."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from lab import tools
from lab.waiting import wait_for

pytestmark = [pytest.mark.lab, pytest.mark.mpi]


@contextlib.contextmanager
def started(command, folder):
    """Runs it with `folder/tmp` for its temporary files, and checks that it leaves nothing."""
    (folder / "tmp").mkdir()
    with (
        (folder / "output").open("w") as output,
        subprocess.Popen(
            [sys.executable, "-m", "lab", command],
            cwd=tools.REPOSITORY,
            env={**os.environ, "TMPDIR": str(folder / "tmp")},
            stdout=output,
            stderr=output,
            process_group=0,
        ) as process,
    ):
        try:
            yield process
        finally:
            process.kill()
            print(output_of(folder))
    assert commands_in(folder) == []
    assert list((folder / "tmp").iterdir()) == []


def output_of(folder):
    return (folder / "output").read_text()


def commands_in(folder):
    """Every process of a lab works in a folder below the lab's."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "cwd").readlink().is_relative_to(folder):
                found.append((process / "cmdline").read_text(errors="replace"))
    return found


def test_the_demo_fails_quarantines_retests_and_releases_a_tray(tmp_path):
    with started("demo", tmp_path) as demo:
        assert demo.wait() == 0
    output = output_of(tmp_path)
    expected_in_order = [
        r"\$ kubectl apply -f lab/demo.yaml",
        r"\$ commval report rehearsal --wait",
        r"FAILED  rehearsal: 2 groups: 1 failed, 1 passed",
        r"\$ kubectl get cv\n.*\nrehearsal +Failed +1/2 .*rack-b-tray-2 GPU 1",
        r"\$ commval status\n.*\nrack-b +failed +1 failed, 1 fit",
        r"rack-b-tray-2 in rack-b: failed, in quarantine\n  DataCorruption on GPU 1",
        r'commval_group_verdict\{group="rack-a", backend="cpu", verdict="Passed"\} 1',
        r"\$ commval retest rack-b-tray-2",
        r"rack-b-tray-2 is released",
        r"\$ commval status\n.*\nrack-a +fit .*\nrack-b +fit ",
        r"GPU 1 +Failed +DataCorruption, in rehearsal\n.* Quarantined *\n.*GPU 1 +Cleared",
        r"This was a CPU rehearsal",
    ]
    assert re.search("(?s:.*)".join(expected_in_order), output)
    assert 'group="rack-b", backend="cpu", verdict="Failed"' in output
    assert "Traceback" not in output


def test_ctrl_c_while_ranks_run_leaves_nothing(tmp_path):
    with started("demo", tmp_path) as demo:

        def ranks_run():
            assert demo.poll() is None
            return any("commval_workloads.rank" in c for c in commands_in(tmp_path))

        wait_for(ranks_run, "ranks", timeout=400, interval=0.25)
        os.killpg(demo.pid, signal.SIGINT)  # a terminal signals the whole foreground group
        assert demo.wait() == 130
    assert "Traceback" not in output_of(tmp_path)


def test_the_lab_stays_up_until_sigterm(tmp_path):
    with started("up", tmp_path) as lab:

        def kubeconfig():
            assert lab.poll() is None
            return re.search(r"export KUBECONFIG=(\S+)\n", output_of(tmp_path))

        flags = [
            f"--kubeconfig={wait_for(kubeconfig, 'the lab', 400)[1]}",
            f"--cache-dir={tmp_path}",
        ]
        nodes = subprocess.check_output([tools.BIN / "kubectl", *flags, "get", "nodes"], text=True)
        assert len(re.findall(r"^rack-\S+ +Ready", nodes, re.MULTILINE)) == 4
        assert commands_in(tmp_path)
        lab.terminate()
        assert lab.wait() == 0
