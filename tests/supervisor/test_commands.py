"""Users' programs, started by the real launcher and mpirun in pretend worker pods."""

import json
import sys

import pytest

from commval.judge import judge_group
from tests.importers.outputs import copies, pair_cells
from tests.supervisor.rig import make_plan

pytestmark = pytest.mark.mpi

AWKWARD = ["two words", "$(touch gotcha)", "; exit 3", "*", "", "é\n'\""]
SECRET = "s3cr3t-t0ken-value"
AS_ONE_JOB = """
import sys
from mpi4py import MPI
if MPI.COMM_WORLD.allreduce(1) == 4 and MPI.COMM_WORLD.rank == 0:
    print(open(sys.argv[1]).read())
"""
ALONE = """
import json, os, subprocess, sys
seen = [sys.argv[2:], [name for name in os.environ if name.startswith(("OMPI_", "PMIX_"))]]
json.dump(seen, open(f"{sys.argv[1]}/{os.environ['COMMVAL_NODE_NAME']}.json", "w"))
subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], start_new_session=True)
"""
FAILS_ON_ONE_NODE = """
import os, sys
if os.environ["COMMVAL_NODE_NAME"] == "tray-1":
    sys.exit("no luck with " + os.environ["TOKEN"])
"""
FLOODS = (
    "import sys\nfor _ in range(20_000): sys.stdout.buffer.write(b'\\xff@@commval' * 100 + b'\\n')"
)


def python(name, program, *arguments, launch="perNode", **options):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return {"type": "command", "name": name, "command": command, "launch": launch, **options}


def test_each_way_that_a_command_can_go(rig):
    matrix = pair_cells(4, slow=lambda *ends: 3 in ends)
    printed = rig.folder / "printed"
    printed.write_text(
        copies(("multinode_device_to_device_memcpy_read_ce", matrix), ranks=4)
        .replace("device 2", "device 0")
        .replace("device 3", "device 1")
    )
    workloads = [
        python("finds-a-fault", AS_ONE_JOB, printed, launch="mpi"),
        python("unknown", ALONE, rig.folder, *AWKWARD),
        python("fails", FAILS_ON_ONE_NODE),
        python("hangs", "import time; time.sleep(600)", timeout=2),
        {"type": "command", "name": "missing", "command": ["no-such-program -h"]},
        python("floods", FLOODS),
    ]
    plan = make_plan(workloads=workloads, env=[{"name": "TOKEN", "value": SECRET}])

    evidence = rig.run(plan, TOKEN=SECRET)  # It also sees that no process is left.

    report = judge_group(plan, evidence)
    assert [(each.verdict, bool(each.measurements)) for each in report.workloads] == [
        ("Failed", True),
        ("Passed", False),
        *[("Inconclusive", False)] * 3,
        ("Passed", False),
    ]
    slow, missing, fails, hangs = report.findings
    assert (slow.kind, list(map(str, slow.suspects))) == ("LowBandwidth", ["tray-1 GPU 1"])
    assert [(each.kind, each.suspects) for each in (missing, fails, hangs)] == [
        ("SetupError", []),
        *[("Crash", [])] * 2,
    ]
    assert "cannot start 'no-such-program -h'" in missing.message
    assert fails.message == "The command fails exited with 1 on tray-1."
    assert fails.log_excerpt == "no luck with ${TOKEN}"
    assert "timeout of 2s" in hangs.message
    for node in plan.nodes:
        assert json.loads((rig.folder / f"{node}.json").read_text()) == [AWKWARD, []]
    assert evidence.workloads[-1].command.output_cut
    assert rig.log.stat().st_size < 4 << 20
    assert SECRET.encode() not in rig.log.read_bytes()
