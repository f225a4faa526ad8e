"""Hangs, crashes, signatures and isolation trials."""

import pytest

from commval.evidence.model import Fault, IsolationTrial, Mismatch, XidEvent
from commval.judge import match_message, match_signature, signature_keywords
from commval.judge.advice.signatures import signatures
from commval.report.model import Finding
from lab.simulated_rack import Corrupts, SlowGpu
from tests.judge.builders import Group, outline, sweep, workload_of

FAULTS = {
    "one rank stalls": ("stall", {"ranks": [5]}, "Hang gpu n1 GPU 1"),
    "a tray stalls": ("stall", {"ranks": [4, 5, 6, 7]}, "Hang node n1"),
    "a node stalls": ("stall", {"nodes": ["n1"]}, "Hang node n1"),
    "all stall": ("stall", {"ranks": list(range(12))}, "Hang group"),
    "a stranger stalls": ("stall", {"nodes": ["other"]}, "Hang group"),
    "an unknown rank stalls": ("stall", {"ranks": [99]}, "Hang group"),
    "before any transfer": ("stall", {"ranks": [5], "transfer_began": False}, "SetupError group"),
    "a rank dies": ("exit", {"ranks": [5]}, "Crash gpu n1 GPU 1"),
    "an unknown error": ("error", {}, "Crash group"),
    "set-up": ("setup", {"nodes": ["n1"]}, "SetupError group"),
    "a lost worker": ("worker-lost", {"nodes": ["n1"]}, "SetupError group"),
    "the deadline": ("deadline", {}, "NotTested group"),
    "a gap in a file": ("gap", {}, "NotTested group"),
    "a bystander": ("error", {"message": "Connection closed by peer", "ranks": [5]}, "Crash group"),
    "a death beside a bystander's words": (
        "exit",
        {"log_excerpt": "Connection closed by peer", "ranks": [5]},
        "Crash gpu n1 GPU 1",
    ),
    "a stall for lack of shared memory": (
        "stall",
        {"log_excerpt": "failed to extend /dev/shm/nccl-x", "ranks": [5]},
        "SetupError group",
    ),
    "set-up, whatever the log holds": (
        "setup",
        {"log_excerpt": "Failed to bind NVLink SHARP (NVLS)"},
        "SetupError group",
    ),
    "an Xid by its address": (
        "error",
        {"message": "NVRM: Xid (PCI:000a:01:00): 149, NETIR", "nodes": ["n1"]},
        "LinkErrors gpu n1 GPU 2",
    ),
    "a link error on several nodes": (
        "error",
        {"message": "CUDA error: uncorrectable NVLink error", "nodes": ["n0", "n1"]},
        "LinkErrors group",
    ),
    "an Xid on an unknown node": (
        "error",
        {"message": "NVRM: Xid (PCI:000a:01:00): 149, NETIR"},
        "LinkErrors group",
    ),
}


@pytest.mark.parametrize(("kind", "fields", "expected"), FAULTS.values(), ids=FAULTS)
def test_a_fault_gives_one_finding(kind, fields, expected):
    group = Group("allreduce", "tp-cycle")
    group.break_in("allreduce", kind, **fields)
    report = group.judge()
    assert outline(report) == [expected]
    assert report.verdict == report.findings[0].kind.verdict
    verdicts = [workload.verdict for workload in report.workloads]
    health = report.verdict if "Xid" in fields.get("message", "") else "Passed"
    assert verdicts == [health, report.verdict, "Passed"]


def test_a_hang_names_the_gpu_workload_case_and_step():
    group = Group(sweep())
    group.break_in("allreduce", "stall", ranks=[5], step="timed calls", log_excerpt="stack")
    (found,) = group.judge().findings
    for words in ("n1 GPU 1", "in allreduce", "8Gi", "timed calls"):
        assert words in found.message
    assert found.log_excerpt == "stack"


def test_one_gpu_that_hangs_in_every_workload_is_one_finding():
    group = Group("allreduce", "moe-alltoall", "tp-cycle")
    group.break_in("allreduce", "stall")
    group.break_in("moe-alltoall", "stall", ranks=[5])
    group.break_in("tp-cycle", "stall", ranks=[5])
    report = group.judge()
    assert outline(report) == ["Hang gpu n1 GPU 1"]
    assert report.findings[0].workloads == ["allreduce", "moe-alltoall", "tp-cycle"]


def test_waiting_for_a_dead_process_is_no_hang():
    group = Group("allreduce")
    group.break_in("allreduce", "exit", ranks=[5])
    group.break_in("allreduce", "stall", ranks=[5])
    assert group.found() == ["Crash gpu n1 GPU 1"]


def test_link_errors_absorb_the_hang_and_crash_that_follow():
    group = Group("allreduce", "tp-cycle")
    group.set_health([5], xids=[XidEvent(xid=74)])
    group.break_in("allreduce", "stall")
    group.break_in("tp-cycle", "exit", ranks=[5])
    assert group.found() == ["LinkErrors gpu n1 GPU 1"]


def lose_a_worker(group, told_by):
    if told_by == "operator":
        lost = Finding(kind="SetupError", message="Evicted.", next_step="Run again.")
        return group.found(findings=[lost])
    group.evidence.faults.append(Fault(kind="worker-lost", message="Evicted.", nodes=["n1"]))
    return group.found()


@pytest.mark.parametrize("told_by", ["operator", "evidence"])
@pytest.mark.parametrize("kind", ["stall", "exit", "error"])
def test_a_lost_worker_absorbs_what_it_causes(told_by, kind):
    group = Group(sweep("1Ki", maxLatencyUs=1) | {"sizes": ["1Ki", "1Mi"]}, "tp-cycle")
    group.break_in("allreduce", kind, ranks=[5])
    group.evidence.workloads.pop()
    group.evidence.health_after, group.evidence.complete = [], False
    assert lose_a_worker(group, told_by) == ["SetupError group"]


def test_a_loss_that_the_operator_and_the_launcher_both_saw_is_one_finding():
    group = Group("allreduce")
    group.evidence.faults.append(Fault(kind="worker-lost", message="Lost n1.", nodes=["n1"]))
    assert lose_a_worker(group, "operator") == ["SetupError group"]


@pytest.mark.parametrize("told_by", ["operator", "evidence"])
def test_a_lost_worker_does_not_hide_what_was_found_before(told_by):
    faults = [SlowGpu(0), Corrupts(9)]
    group = Group("moe-alltoall", "mnnvl-bandwidth", "allreduce", faults=faults)
    group.break_in("moe-alltoall", "stall", ranks=[5])
    group.break_in("allreduce", "stall")
    assert lose_a_worker(group, told_by) == [
        "DataCorruption gpu n2 GPU 1",
        "Hang gpu n1 GPU 1",
        "LowBandwidth gpu n0 GPU 0",
        "SetupError group",
    ]


def spoil_sums(group, workload):
    group.results(workload)[0].mismatches = [Mismatch(rank=rank, count=1) for rank in range(12)]


@pytest.mark.parametrize("spoil", [spoil_sums, lambda group, name: group.break_in(name, "stall")])
def test_a_group_wide_failure_of_our_kernels_alone_is_inconclusive(spoil):
    group = Group("custom-allreduce", "allreduce")
    spoil(group, "custom-allreduce")
    report = group.judge()
    assert (report.verdict, outline(report)) == ("Inconclusive", ["NotTested group"])
    assert "own kernels" in report.findings[0].message
    assert workload_of(report, "custom-allreduce").verdict == "Inconclusive"


NOT_ONLY_OURS = {
    "NCCL is wrong too": lambda group: spoil_sums(group, "allreduce"),
    "NCCL never ran": lambda group: group.results("allreduce").clear(),
    "NCCL's data was not checked": lambda group: [
        setattr(result, "checked", False) for result in group.results("allreduce")
    ],
    "NVML is not clean": lambda group: group.set_health(health_summary=2),
    "NVML was not read": lambda group: group.evidence.health_after.clear(),
    "it follows one GPU": lambda group: group.results("custom-allreduce")[0].mismatches.extend(
        Mismatch(rank=rank, peer=5, count=1) for rank in range(12)
    ),
}


@pytest.mark.parametrize("otherwise", NOT_ONLY_OURS.values(), ids=NOT_ONLY_OURS)
def test_otherwise_wrong_data_from_our_kernels_fails(otherwise):
    group = Group("custom-allreduce", "allreduce")
    spoil_sums(group, "custom-allreduce")
    otherwise(group)
    assert group.judge().findings[0].kind == "DataCorruption"


MESSAGES = {
    "rack-link-fatal": "Fabric Manager detected GPU NVL Fatal error on :",
    "dcgm-wrong-copy": "GPU 1 unsuccessfully wrote data to GPU 3 over NVLink "
    "in a peer-to-peer test",
    "dcgm-fabric-failed": "Fabric Manager (Cluster UUID: 0): Training completed with an error",
    "link-discovery-failed": "NVRM: Failed to update Rx Detect Link mask!",
    "gpu-not-started": "NVRM: GPU 0000:04:01.0: RmInitAdapter failed!",
    "launch-refused": "all_reduce_perf: error while loading shared libraries: libnccl.so.2",
    "no-network-interface": "NCCL WARN NET/Socket : no interface found",
    "locked-memory": "Call to ibv_create_cq failed with error Cannot allocate memory",
    "peer-unreachable": "NCCL WARN socketStartConnect: Connect to 192.0.2.1<4000> failed",
    "gpu-ecc": "RuntimeError: CUDA error: uncorrectable ECC error encountered",
    "smi-memory": "|   1  NVIDIA H200    On  |   00000000:3B:00.0 Off |        2 |",
    "dcgm-memory": "Detected 2 volatile double-bit ECC error(s) in GPU 1.",
    "dcgm-xid": "Detected XID 119 for GPU 1",
    "gpu-needs-reset": "Unable to get the temperature: GPU requires reset",
    "dcgm-draining": "GPU 1 requires peer-to-peer traffic to be quiesced. Recovery action: 3",
    "dcgm-slowdown": "Clocks event for GPU 1 because of clocks event starting 2.0 seconds into "
    "the test. clocks_event_reason_hw_slowdown: either the temperature is too high",
    "dcgm-needs-reset": "GPU 1 requires a reset to recover from a fault. Recovery action: 1",
    "switch-fatal": "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 20034, Fatal, Link 3",
    "switch-training": "NVSwitch failure detected and degraded mode configuration set to abort",
    "dcgm-link-down": "GPU 1's NvLink link 4 is currently down",
    "dcgm-link-errors": "Detected symbol BER 1.00e-06 exceeds minimum threshold on GPU 1's NVLink.",
    "p2p-disabled": "P2P is disabled between NVLINK connected GPUs 1 and 0.",
    "fabric-out-of-sync": "Check failed: [NV_ERR_FABRIC_STATE_OUT_OF_SYNC] (0x00000087)",
    "multicast-stalled": "cuMulticastBindMem failed with CUDA_ERROR_SYSTEM_NOT_READY (802)",
    "multicast-slots": "cuMulticastBindMem failed with CUDA_ERROR_OUT_OF_MEMORY (2)",
    "fabric-manager-version": "GPU driver interface version 550.1 don't match with driver version",
    "fabric-manager-no-switch": "NVSwitch driver failed: Nothing to do [NV_WARN_NOTHING_TO_DO]",
    "fabric-manager-failed": "systemd[1]: Failed to start NVIDIA fabric manager service.",
    "imex-domain": "nvidia-imex-ctl shows that node 2 is UNAVAILABLE",
    "imex-config": "[ERROR] [tid 39] No matching network interface found for any IP addresses",
    "imex-node-lost": "[tid 39] Node disconnect event detected for node 1 with address 192.0.2.1",
    "dcgm-no-nvlink": "DCGM shows no NVLink up on any GPU that it lists",
    "built-for-another-gpu": "'no kernel image is available for execution on the device'",
    "memory-not-registered": "NET/OFI Unable to register memory (type = 2) for device 4. RC: -22",
    "network-port-down": "NCCL WARN NET/IB : Got async event : port error",
    "gpudirect-blocked": "NET/IB: Got completion from peer 192.0.2.1<4> with status=4",
    "network-error": "NET/IB: Got completion from peer 192.0.2.1<4> with status=12",
    "gpu-lost": "NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.",
    "nvlink-uncorrectable": "cuCtxSynchronize failed with CUDA_ERROR_NVLINK_UNCORRECTABLE (220)",
    "no-imex-channel": "cuMemCreate failed with CUDA_ERROR_NOT_PERMITTED (800): not permitted",
    "imex-channels-differ": "cuMemImportFromShareableHandle failed with CUDA_ERROR_NOT_PERMITTED",
    "different-domains": "cuMemImportFromShareableHandle failed with CUDA_ERROR_INVALID_HANDLE",
    "no-fabric-manager": "Error 802: system not yet initialized",
    "fabric-not-ready": "cuMemCreate failed with CUDA_ERROR_FABRIC_NOT_READY (919)",
    "shm-too-small": "NCCL WARN Error: failed to extend /dev/shm/nccl-a1 to 9637892 bytes",
    "worker-not-in-dns": "ssh: Could not resolve hostname w-5: Name or service not known",
    "ssh-refused": "ssh: connect to host w-5 port 2222: Connection refused",
    "driver-too-old": "CUDA driver version is insufficient for CUDA runtime version",
    "no-driver": "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.",
    "gpu-busy": "CUDA error: CUDA-capable device(s) is/are busy or unavailable",
    "smi-unread": "GPU Recovery Action : Unknown Error",
    "dcgm-not-run": "Error: Unable to connect to host engine. Host engine connection invalid.",
    "host-gave-no-answer": "pdsh@head: n1: command timeout",
    "no-gpu-listed": "No devices were found",
    "status-not-read": "(worker1, pid=7) Link 3: <inactive>",
    "no-gpu": "NCCL WARN Duplicate GPU detected : rank 0 and rank 1",
    "out-of-memory": "n1: Test CUDA failure common.cu:1 'out of memory'",
    "nvls-bind-failed": "NCCL WARN Failed to bind NVLink SHARP (NVLS) Multicast memory",
    "no-multicast": "cuMulticastCreate failed with CUDA_ERROR_NOT_SUPPORTED (801)",
    "algorithm-unavailable": "Error : no algorithm/protocol available for function AllReduce",
    "contained-error": "cuStreamSynchronize failed with CUDA_ERROR_CONTAINED (226)",
    "peer-went-away": "Connection closed by remote peer n1<40000>",
    "collective-timeout": "[Rank 3] Watchdog caught collective operation timeout: WorkNCCL",
    "watchdog-stuck": "ProcessGroupNCCL's watchdog got stuck for 600 seconds without making",
    "engine-timeout": "TimeoutError: RPC call to execute_model timed out.",
    "collective-mismatch": "RuntimeError: Detected mismatch between collectives on ranks. Rank 5",
    "test-timeout": "tray-1: Test timeout (30s) common.cu:391",
    "ipc-across-hosts": "Failed: CUDA error /DeepEP/csrc/deep_ep.cpp:112 'invalid resource handle'",
    "nvshmem-no-transport": "init.cu:998: non-zero status: 3 building transport map failed",
    "deepep-timeout": "DeepEP timeout check failed: rank = 1, thread = 0, value = 0)",
    "illegal-access": "RuntimeError: CUDA error: an illegal memory access was encountered",
}


@pytest.mark.parametrize("name", [name for name, row in signatures().items() if row.keywords])
def test_each_signature_is_recognised(name):
    line = f"[1,3]<stderr>: {MESSAGES[name]}"
    assert match_message(line, of_a_job=True).name == name
    # In commval's own ranks, a job's bug would be ours.
    assert match_signature(line) == (None if signatures()[name].in_job else signatures()[name])
    assert any(word in MESSAGES[name].lower() for word in signature_keywords())


def test_a_refused_algorithm_is_recognised_as_nccl_2_30_words_it():
    line = "NCCL WARN No algorithm/protocol available for function AllReduce with datatype ncclInt8"
    assert match_signature(line).name == "algorithm-unavailable"


@pytest.mark.parametrize(
    "text",
    [
        "NVRM: Xid (PCI:0009:01:00): 45, pid=7, Ch 00000008 caused by previous Xid 145",
        "NVRM: Xid (PCI:0009:01:00): 13, Graphics Exception",
        "NCCL INFO NVLS multicast support is available on dev 0",
        # Every healthy job on a machine without NVSwitch logs this.
        "NCCL INFO NVLS multicast support is not available on dev 0",
    ],
)
def test_harmless_lines_match_nothing(text):
    assert match_signature(text) is None


TRIALS = {
    "one node in two rounds": ("01+ 23- 45+ 02- 13+", "node n2", "followed n2"),
    "by elimination": ("01+ 23- 45+ 02? 13+", "node n2", "followed n2"),
    "overlap proves nothing": ("01+ 23- 24-", "group", "n2, n3 and n4"),
    "two nodes": ("01+ 23- 45- 02- 13+ 04+ 15-", "node n2, n5", "n2 and n5"),
    "two that cannot be told apart": ("01+ 23- 45+", "pair n2, n3", "n2 and n3"),
    "a node alone clears nothing": ("01+ 23- 2+", "pair n2, n3", "n2 and n3"),
    "three left": ("012+ 345-", "group", "n3, n4 and n5"),
    "everywhere": ("01- 23- 45-", "group", "every subset"),
    "only at full size": ("01+ 23+ 45+ 012345-", "group", "only at full size"),
    "never again": ("01+ 23+ 45+ 012345+", "group", "did not recur"),
    "not on subsets": ("01+ 23+ 45+", "group", "the failure stands"),
    "follows nobody": ("01+ 23- 02+ 13+", "group", "follows none"),
    "could not run": ("01? 23?", "group", "could not be run"),
}


@pytest.mark.parametrize(("trials", "part", "words"), TRIALS.values(), ids=TRIALS)
def test_trials_narrow_a_failure_and_never_clear_it(trials, part, words):
    """`23-` is a trial on n2 and n3 that failed, `+` one that passed, `?` one that did not run."""
    group = Group("allreduce", nodes=6, gpus=2)
    spoil_sums(group, "allreduce")
    group.evidence.isolation = [
        IsolationTrial(
            round=1,
            workload_index=group.entry("allreduce").index,
            nodes=[f"n{digit}" for digit in trial[:-1]],
            failed={"-": True, "+": False, "?": None}[trial[-1]],
        )
        for trial in trials.split()
    ]
    report = group.judge()
    assert (report.verdict, outline(report)) == ("Failed", [f"DataCorruption {part}"])
    assert words in report.findings[0].message
