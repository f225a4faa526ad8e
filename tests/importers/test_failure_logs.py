import json

import pytest

from tests.importers.outputs import kinds, table

XID = "NVRM: Xid (PCI:0002:01:00): 149, NETIR_LINK_EVT Fatal XC0 i0 Link 07"
ECHO = "NVRM: Xid (PCI:0002:01:00): 145, RLW_SRC_TRACK Nonfatal XC1 i0 Link 07"
CAUSED = "NVRM: Xid (PCI:0001:01:00): 45, pid=4000, Ch 00000008 caused by previous Xid 145"
STARTED = table().partition("#        (B)")[0]


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("t:1:1 [0] NCCL WARN MNNVL (cliqueSize 72) is available but not working", "SetupError"),
        ("tray-01: Test CUDA failure common.cu:9 'system not yet initialized'", "SetupError"),
        ("t:1:1 [0] NCCL WARN Error: failed to extend /dev/shm/nccl-x to 9637892", "SetupError"),
        ("t:1:1 [0] nvls.cc:1 NCCL WARN Failed to bind NVLink SHARP (NVLS)", "FabricUnhealthy"),
        (f"[ 5123.4] {XID}", "LinkErrors"),
        (json.dumps({"level": "error", "msg": XID}), "LinkErrors"),
        ("tray-01: Test NCCL failure common.cu:9 'internal error'", "Crash"),
        ("[tray-01:4004] Signal: Segmentation fault (11)", "Crash"),
        ("t:1:1 [0] init.cc:1 NCCL WARN something new", "Crash"),
    ],
)
@pytest.mark.parametrize("before", ["", STARTED], ids=["alone", "in a run"])
def test_one_cause_is_one_finding(analyze, before, line, kind):
    aftermath = "mpirun detected that one or more processes exited with non-zero status\n"
    assert kinds(analyze(before + f"{line}\n" * 18 + aftermath)) == [kind]


def test_an_xid_names_its_gpu_and_its_consequence_names_none(analyze):
    log = f"Jan 15 02:00:01 tray-07 kernel: {XID}\nJan 15 02:00:01 tray-02 kernel: {CAUSED}\n"
    assert [str(each) for each in analyze(log).findings[0].suspects] == ["tray-07"]
    (finding,) = analyze(STARTED + log).findings
    assert [str(each) for each in finding.suspects] == ["tray-07 GPU 2"]


def test_an_xid_fails_a_run_that_otherwise_passed(analyze):
    assert kinds(analyze(table() + XID)) == ["LinkErrors"]


def test_a_warning_that_nccl_worked_around_is_a_note(analyze):
    group = analyze(table(log=["t:1:1 [0] misc/ibvwrap.cc:1 NCCL WARN Call to ibv_open failed"]))
    assert (group.verdict, group.notes) == ("Passed", ["NCCL warned: Call to ibv_open failed"])


def test_a_failure_deep_in_an_endless_line_is_found_and_quoted_briefly(analyze):
    (finding,) = analyze("x" * 700_000 + f" {XID} " + "y" * 700_000).findings
    assert finding.kind == "LinkErrors"
    assert XID in finding.log_excerpt
    assert len(finding.log_excerpt) <= 1000


def test_the_peers_of_a_failing_gpu_are_not_named(analyze):
    echoes = "".join(f"Jan 15 02:00:01 tray-{n:02} kernel: {ECHO}\n" for n in range(18))
    source = "Jan 15 02:00:01 tray-03 kernel: NVRM: Xid (PCI:0001:01:00): 149, NETIR Fatal\n"
    for log, suspects in ((echoes, []), (echoes + source, ["tray-03"])):
        (finding,) = analyze(log).findings
        assert (finding.kind, list(map(str, finding.suspects))) == ("LinkErrors", suspects)
