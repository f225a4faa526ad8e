"""What a launcher says of its progress, and what the operator takes from that."""

import pytest

from commval.api.status import GroupProgress
from commval.evidence.framing import log_excerpt
from commval.evidence.progress import last_progress, progress_line
from commval_workloads.supervisor.progress import ProgressReader
from lab.simulated_rack import Corrupts, rack_evidence, rack_plan
from tests.supervisor.rig import make_plan, wait_for


@pytest.mark.parametrize(("faults", "found"), [([], []), ([Corrupts(5)], ["DataCorruption"])])
def test_only_failures_are_findings_so_far(faults, found):
    plan = rack_plan(nodes=2)
    evidence = rack_evidence(plan, *faults)
    evidence.workloads, evidence.health_after, evidence.complete = evidence.workloads[:2], [], False
    progress = ProgressReader(plan).read("allreduce: with a secret", 0, evidence)
    assert (progress.workload, progress.round) == ("allreduce", None)
    assert [each.kind for each in progress.findings] == found
    line = progress_line(progress)
    assert b"secret" not in line
    assert last_progress(b"x\n" + line + b"y\n", plan.nodes) == progress
    assert log_excerpt(b"Killed\n" + line) == "Killed"


@pytest.mark.parametrize(
    "line",
    [
        b'[rank 0] [progress] {"round": 9}',
        b'[progress] {"round": 9',
        b'[progress] {"workload": "hunter2"}',
        b'[progress] {"findings": [{"kind": "Hang", "suspects": [{"node": "hunter2"}]}]}',
        b"[progress] \xff",
    ],
)
def test_no_other_text_gets_into_the_status(line):
    assert last_progress(line, ["a"]) is None
    assert last_progress(b'[progress] {"round": 1}\n' + line, ["a"]) == GroupProgress(round=1)


@pytest.mark.mpi
def test_a_launcher_says_which_round_it_is_in(rig):
    plan = make_plan(nodes=1, profile="burn-in", duration="1h", heat=False)
    rig.start_workers(plan)
    rig.start_launcher(plan)

    def round_number():
        progress = last_progress(rig.log.read_bytes(), plan.nodes)
        return progress.round if progress else 0

    wait_for(lambda: round_number() > 1)
    rig.launcher.terminate()
    assert rig.finish().workloads
