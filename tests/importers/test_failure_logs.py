import json

import pytest

from tests.importers.outputs import kinds, table
from tests.judge.builders import outline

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


LOST = "NVRM: Xid (PCI:0002:01:00): 79, pid=7, GPU has fallen off the bus."
ECC = "uncorrectable ECC error encountered"


@pytest.mark.parametrize(
    ("line", "verdict"),
    [
        (f"GPUassert: {ECC} main.cu 12", "Failed"),
        (f"cudaMemcpy: {ECC}", "Failed"),
        (f"link status fine {'.' * 9000} RuntimeError: CUDA error: {ECC}", "Failed"),
        (json.dumps({"env": ["A=b"], "log": LOST}), "Failed"),
        (f"Checking for Xids {LOST}", "Inconclusive"),
        (f"step 3: {ECC}", "Inconclusive"),
        (ECC, "Inconclusive"),
        (f"(214) {ECC}", "Inconclusive"),
        (f"rank 3 got {ECC} and went on", "Inconclusive"),
        (f"thread panicked at '{ECC}'", "Inconclusive"),
        (f"+ out='[ 99.1] {LOST}'", "Inconclusive"),
        (f"Error in step 3 `CUDA error: {ECC}`", "Inconclusive"),
        ("Retrying is enabled for error: CUDA_ERROR_ECC_UNCORRECTABLE", "Inconclusive"),
        (json.dumps({"pattern": LOST, "matches": 0}), "Inconclusive"),
        ("[ OK ] ECC, but failed to read GPU 3: GPU is lost", "Failed"),
        ("PASS: nvidia-smi did not report error: GPU is lost", "Inconclusive"),
        ("[ OK ] nvidia-smi error check (GPU is lost)", "Inconclusive"),
        ("check 3/9 (GPU is lost): OK", "Inconclusive"),
        (f'DriverError(CUDA_ERROR_ECC_UNCORRECTABLE, "{ECC}")', "Inconclusive"),
        ("mock.side_effect = NVMLError(NVML_ERROR_GPU_IS_LOST)", "Passed"),
        ("Checking for errors: GPU 3 has fallen off the bus", "Inconclusive"),
        ("nvmlDeviceGetHandleByIndex failed: GPU is lost (0)", "Failed"),
        (f'fatal_errors: ["{ECC}", "GPU is lost"]', "Passed"),
        (f"PASS 2/5: CUDA error: {ECC}", "Failed"),
        ("Failed check: NVML_ERROR_GPU_IS_LOST", "Failed"),
        ("FAIL criteria: GPU is lost", "Inconclusive"),
        ("Error codes: 14) corrupted infoROM 15) GPU is lost", "Inconclusive"),
        ('{"status":"unhealthy","reason":"GPU is lost"}', "Inconclusive"),
        (f"Job died: `CUDA error: {ECC}`", "Inconclusive"),
        ("[FAIL] GPU 3 is lost: NVML_ERROR_GPU_IS_LOST", "Inconclusive"),
        ("[OK] error check: GPU is lost", "Inconclusive"),
        ("CRITICAL - GPU is lost", "Inconclusive"),
        ('{"status":"FAIL","errors":["GPU is lost"]}', "Inconclusive"),
        ("  - GPU is lost", "Inconclusive"),
        ("| GPU is lost | GPU 3 | FAIL |", "Inconclusive"),
        (f"RuntimeError: ('rank 3', '{ECC}')", "Inconclusive"),
        (f"no progress after CUDA error: {ECC}", "Inconclusive"),
        ("ERROR: no response from GPU3 GPU is lost", "Inconclusive"),
        ("rank 3: CUDA_ERROR_ECC_UNCORRECTABLE", "Inconclusive"),
        ("[FATAL] CUDA_ERROR_ECC_UNCORRECTABLE", "Inconclusive"),
        ("[severity=error] GPU is lost: 0 events in last 24h", "Inconclusive"),
        ("Summary: 0 failed (GPU is lost, ECC, Xid)", "Inconclusive"),
        (f"rank 0 failed ({ECC})", "Failed"),
        (f"GPU: 0 failed, CUDA error: {ECC}", "Failed"),
        ("[09:00:01 error] NVML_ERROR_GPU_IS_LOST", "Failed"),
        ("[health:error] NVML_ERROR_GPU_IS_LOST", "Inconclusive"),
        ("错误: NVML_ERROR_GPU_IS_LOST", "Inconclusive"),
        ("Checking for fatal error 'GPU is lost'", "Passed"),
        (f"[ERROR] Checking for GPUs failed CUDA error: {ECC}", "Inconclusive"),
        (f"ERROR When initializing device CUDA error: {ECC}", "Inconclusive"),
        ("[retry on error] CUDA_ERROR_ECC_UNCORRECTABLE", "Inconclusive"),
        ("[ ERROR] GPU is lost", "Failed"),
        (f"[rank3 ERROR] {ECC}", "Failed"),
        ("[Runtime Exception] CUDA_ERROR_ECC_UNCORRECTABLE", "Failed"),
        ("[CUDA Error] GPU is lost", "Failed"),
        ("Will fail if NVML reports GPU is lost", "Passed"),
        (f"[injected error] {ECC}", "Inconclusive"),
        (f"[expected failure] {ECC}", "Inconclusive"),
        (f"dmesg has `{LOST}`", "Inconclusive"),
        ("TASK [gpu : Check for error: GPU is lost]", "Inconclusive"),
        ("Test 3: error 'GPU requires reset' must not appear", "Passed"),
        (f'  - "{ECC}"', "Passed"),
        ("GPU 0: GPU is lost - not detected", "Passed"),
        (f"FATAL_PATTERN='CUDA error: {ECC}'", "Passed"),
        (f"Exiting on error: CUDA error: {ECC}", "Failed"),
        (f'RuntimeError("rank=3 CUDA error: {ECC}")', "Failed"),
        (f"worker will exit with CUDA error: {ECC}", "Inconclusive"),
        (f"LAST_ERROR=CUDA error: {ECC}", "Inconclusive"),
        (f'LAST_XID="{LOST}"', "Inconclusive"),
        ("CUDA_ERROR=CUDA_ERROR_ECC_UNCORRECTABLE", "Inconclusive"),
        (f"rank 3 exited on error: CUDA error: {ECC}", "Failed"),
        ("Node is drained on error: GPU is lost", "Inconclusive"),
        (f"BGP State: Down\n{'State':35}: Downloading", "Passed"),
        (f"will retry on error: CUDA error: {ECC}", "Inconclusive"),
        (f'msg="xid matched" pattern="{LOST}"', "Inconclusive"),
        ("mlx5_1 State: Down", "Inconclusive"),
        ("mlx5_1 State: Initializing", "Inconclusive"),
        (f"{'State':35}: Physical LinkUp", "Inconclusive"),
        (
            "\n".join(f"GPU {n}: Only 0 NvLinks are up out of the expected 18" for n in range(4)),
            "Inconclusive",
        ),
        (f"Errors list: CUDA error: {ECC}", "Inconclusive"),
        ("Job State: Initializing\nUsing CA 'internal'", "Passed"),
        ("CUDA error checking is on", "Passed"),
        ("Pending : Yes", "Inconclusive"),
        ("Remapped Rows\n  Pending : Yes", "Failed"),
    ],
    ids=lambda value: value[:24],
)
def test_a_line_fails_only_if_it_reports_and_passes_only_if_it_does_not(analyze, line, verdict):
    assert analyze(f"{table()}{line}\n").verdict == verdict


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


NVLS = "n1:1:1 [0] transport/nvls.cc:254 NCCL WARN "
BIND = f"{NVLS}Failed to bind NVLink SHARP (NVLS) Multicast memory of size 2097152 : CUDA error "
P2P = "n1:1:1 [0] NCCL WARN P2P is disabled between NVLINK connected GPUs {} and {}. This should\n"
ECC = "uncorrectable ECC error encountered"
MANAGER = "Jul 23 07:53:55 n1 nv-fabricmanager[841]: "
WORDINGS = [
    (f"{NVLS}Cuda failure 1 'invalid argument'", "FabricUnhealthy group", "fabric manager"),
    (f"{BIND}401 'the operation cannot be", "FabricUnhealthy group", "fabric manager"),
    (f"{BIND}802 'system not yet initialized'", "SetupError group", "Run again"),
    (f"{NVLS}Cuda failure 2 'out of memory'", "SetupError group", "NCCL_NVLS_ENABLE=0"),
    (P2P.format(1, 0) + P2P.format(0, 1), "LinkDown pair n1 GPU 0, n1 GPU 1", "reset"),
    (P2P.format(0, 3) + P2P.format(3, 1), "LinkDown gpu n1 GPU 3", "reset"),
    (P2P.format(0, 1) + P2P.format(2, 3), "LinkDown node n1", "reset"),
    (f"n1:1:1 [0] NCCL WARN Cuda failure '{ECC}'", "GpuFault node n1", "reset"),
    ("[CUDA_ERROR_ECC_UNCORRECTABLE] in expression x on n1, rank = 3", "GpuFault node n1", "reset"),
    (f"[rank3]: RuntimeError: CUDA error: {ECC}", "GpuFault group", "reset"),
    ("".join(f"n{n}: CUDA error: {ECC}\n" for n in range(2)), "GpuFault node n0, n1", "reset"),
    ("".join(f"n{n}: CUDA error: {ECC}\n" for n in range(9)), "GpuFault group", "reset"),
    (f"{MANAGER}detected NVSwitch fatal error 20034 on fid 0", "LinkErrors node n1", "NVSwitch"),
    (f"{MANAGER}NVLink initialization failed for NodeId:0", "LinkDown node n1", "power-cycle"),
    (f"2026-01-15T02:00:01+00:00 n1 kernel: [5.1] {XID}", "LinkErrors node n1", "reset"),
    ("NCCL WARN NET/IB : Got completion with error 12, opcode 0", "Crash group", "NIC"),
    ("NCCL WARN NET/OFI Request 0x7f completed with error. RC: 5", "Crash group", "NIC"),
    ("NCCL WARN socketPollConnect: No route to host", "Crash group", "NCCL_SOCKET_IFNAME"),
    ("NCCL WARN Connect to 192.0.2.1<4000> failed", "Crash group", "NCCL_SOCKET_IFNAME"),
    ("NCCL WARN NET/IB: Got CQE with error (devIndex=0)", "Crash group", "NIC"),
    ("NCCL WARN Call to posix_fallocate failed : No space left", "SetupError group", "shm"),
    ("CUDA-capable device(s) is/are busy or unavailable", "SetupError group", "else uses"),
    ("CUDA error: invalid device ordinal", "SetupError group", "one GPU for each"),
    ("No devices were found", "SetupError group", "container"),
    ("Failed to initialize NVML: Unknown Error", "SetupError group", "restart the container"),
    (f"<4>1 2026-01-15T02:00:01Z n1 kernel - - - {XID}", "LinkErrors node n1", "reset"),
    (json.dumps({"MESSAGE": XID, "_HOSTNAME": "n1"}), "LinkErrors node n1", "reset"),
    (f"n2: {CAUSED}\nn1: {CAUSED.replace('145', '149')}", "LinkErrors node n1", "reset"),
    (f"n1: {CAUSED.replace('145', '48')}", "GpuFault node n1", "reset"),
    (f"n1: {CAUSED.replace('145', '149')}\nn1: {XID}", "LinkErrors node n1", "reset"),
    (
        "n1: grep 'GPU' said: NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus",
        "LinkDown node n1",
        "power-cycle",
    ),
    (f"gpu_node_3: {XID}", "LinkErrors node gpu_node_3", "reset"),
    (f"mlx5_0: link is up\n{XID}", "LinkErrors node unnamed-host", "reset"),
    ("[CUDA_ERROR_NOT_SUPPORTED] in expression cuMulticastCreate(", "NotTested group", "NVLS"),
    ("NCCL WARN Bootstrap : no socket interface found", "SetupError group", "NCCL_SOCKET_IFNAME"),
    ("Call to ibv_reg_mr failed with error Cannot allocate memory", "SetupError group", "ulimit"),
    ("There are not enough slots available in the system", "SetupError group", "slots"),
    ("NCCL WARN Cuda failure 800 'operation not permitted'", "SetupError group", "nvidia-imex"),
    (
        "p2p.cc:277 NCCL WARN Cuda failure 400 'invalid resource handle'",
        "SetupError group",
        "clique",
    ),
    (f"{MANAGER}Fabric Manager detected GPU NVL Fatal error on :", "LinkErrors group", "gpuGuid"),
    ("n1: NVRM: Getting peer0's postRxDetLinkMask failed!", "FabricUnhealthy node n1", "reboot"),
    ("NVRM: GPU 0000:04:01.0: RmInitAdapter failed! (0x11:0x45:2525)", "SetupError group", "NVRM"),
    (
        "n1: GPU 1 unsuccessfully wrote data to GPU 3 over NVLink in a peer-to-peer test: x",
        "DataCorruption pair n1 GPU 1, n1 GPU 3",
        "dcgmi diag",
    ),
]


@pytest.mark.parametrize(("log", "expected", "advice"), WORDINGS)
def test_other_wordings_name_their_part_and_cause(analyze, log, expected, advice):
    group = analyze(f"{log}\nn1: Test NCCL failure common.cu:1 'remote process exited'\n")
    assert outline(group) == [expected]
    assert advice in group.findings[0].next_step


def test_a_rank_that_aborts_is_a_crash(analyze):
    assert outline(analyze("[n1:186363] *** Process received signal ***\n")) == ["Crash group"]


def test_a_flood_of_harmless_xids_hides_no_fatal_one(analyze):
    flood = "".join(f"n1: NVRM: Xid (PCI:{n:04x}:01:00): 13, x\n" for n in range(9000))
    assert outline(analyze(f"{flood}n2: {XID}")) == ["LinkErrors node n2"]


def test_a_log_that_rotation_left_starting_with_zeros_is_read(analyze):
    assert kinds(analyze("\0" * 5000 + XID)) == ["LinkErrors"]


@pytest.mark.parametrize(
    "line",
    [
        'root@tray-01:~# dmesg | grep -i "fallen off the bus"',
        "+ grep -q -E 'Xid|GPU has fallen off the bus' /var/log/kern.log",
        "INFO - No devices have fallen off the bus",
        "Checking for uncorrectable NVLink errors",
    ],
)
def test_a_failure_that_is_only_looked_for_blames_nobody(analyze, line):
    assert analyze(f"{table()}{line}\n").verdict == "Passed"


HARMLESS = "NVRM: Xid (PCI:0002:01:00): 144, SAW_MVB Nonfatal XC0 i0 Link 06"
QUOTINGS = {
    "one line": lambda lines: json.dumps({"stdout": "\n".join(lines)}),
    "a document": lambda lines: json.dumps({"result": {"stdout": "\n".join(lines)}}, indent=4),
    "a list": lambda lines: json.dumps({"stdout_lines": lines}, indent=4),
    "a playbook": lambda lines: "ok: [n1] => " + json.dumps({"x.stdout_lines": lines}, indent=4),
}


@pytest.mark.parametrize("quoted", QUOTINGS.values(), ids=QUOTINGS)
def test_a_log_that_ansible_quotes_is_read_line_by_line(analyze_all, quoted):
    def found(last):
        groups = analyze_all(table() + quoted([HARMLESS] * 30 + [last]))
        return [kind for group in groups for kind in kinds(group)]

    assert found("NVRM: Xid (PCI:0002:01:00): 48, pid=7, name=python, DBE") == ["GpuFault"]
    assert found("sshd: Fatal error in a session") == []
