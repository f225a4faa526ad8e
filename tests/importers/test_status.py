"""Status dumps and service logs, alone, beside a table, and from many hosts."""

import pytest

from commval.errors import InputError
from tests.importers.outputs import SLOW, sample, speeds, table
from tests.importers.status_outputs import (
    counters,
    counters_json,
    diag,
    diag_json,
    health,
    health_json,
    imex,
    imex_json,
    link_status,
    nvlink,
    pdsh,
    query,
    tagged,
)
from tests.judge.builders import outline

UP = "U" * 18
DEAD = {(2, 7): "<inactive>"}
GPU_2 = "gpu unnamed-host GPU 2"
SERVICE = "[Feb 25 2026 13:59:45] [{}] [tid 1803] {}\n"
LOST = SERVICE.format("WARNING", "Node disconnect event detected for node 1 with address a")
MISMATCH = (
    "fabric manager NVIDIA GPU driver interface version 2.1 don't match with driver version 2"
)
SXID = "nvidia-nvswitch3: SXid (PCI:0000:05:00.0): 12028, "
FATAL = "NVRM: Xid (PCI:0002:01:00): 149, NETIR_LINK_EVT Fatal XC0 i0 Link 07\n"


def down(gpu, links):
    return [f"GPU {gpu}'s NvLink link {n} is currently down Run a field diagnostic." for n in links]


HEALTHY = {
    "links": nvlink(),
    "links asleep": nvlink(rate="<sleep>"),
    "H800": nvlink(model="NVIDIA H800", rate="26.562 GB/s", links=8),
    "old errors": counters("CRC Errors", 90000),
    "corrected errors": counters("FEC Errors - 0", 1) + counters("FEC Errors - 0", 10**12),
    "trained since": nvlink(DEAD) + nvlink(),
    "query": query(),
    "query without a fabric": query({n: {"State": "N/A", "Status": "N/A"} for n in range(4)}),
    "dcgmi": link_status(UP, UP),
    "dcgmi with spare columns": link_status(UP + "_" * 18, UP + "_" * 18),
    "diag": diag(),
    "diag as JSON": diag_json(),
    "diag warns in JSON": diag_json("Warn", *down(2, [1])),
    "health as JSON": health_json(),
    "old errors as JSON": counters_json("Link 3", "Replay Error", 4),
    "old totals": counters_json("Error Detail", "Rx Error", 4) * 2,
    "IMEX as JSON": imex_json(["READY"] * 2, "UP"),
    "health": health(),
    "health warns": health("Warning", "Detected clocks event due to power violation in GPU 2."),
    "idle IMEX": health("Failure", "IMEX daemon status is -3 (not READY)"),
    "IMEX": imex(["READY"] * 2, ["C C"] * 2, "UP"),
    "IMEX with spare slots": imex(
        ["READY", "UNAVAILABLE"], ["C N", "I I"], "DEGRADED", "compute-domain-daemon-000{}"
    ),
    "IMEX mended": sample("imex.txt") + imex(["READY"] * 2, ["C C"] * 2, "UP"),
    "IMEX reconnected": LOST + SERVICE.format("INFO", "Connection established to all nodes"),
    "fabric manager": SERVICE.format("INFO", "multicast group 0 is freed."),
    "fabric manager mended": f"{MISMATCH}\nSuccessfully configured all the available NVSwitches\n",
    "non-fatal SXid": f"{SXID}Non-fatal, Link 32 egress error\n{SXID}Severity 0 Engine 3\n",
    "non-fatal by the manager": SERVICE.format("ERROR", "detected NVSwitch non-fatal error 12028"),
    "non-fatal Xid": sample("xid-nonfatal.txt"),
    "an application's Xid": "NVRM: Xid (PCI:0002:01:00): 31, pid=7, MMU Fault\n",
    "no recovery needed": "NVRM: Xid (PCI:0002:01:00): 154, changed from 0x1 to 0x0 (None)\n",
}


PARTLY_LISTED = {
    "cut off": nvlink().rpartition("\t Link 5:")[0],
    "elided": nvlink({(0, n): None for n in range(3, 18)}).replace("GPU 1", "...\nGPU 1"),
    "of the last GPU": nvlink({(3, 6): None}),
    "of every GPU": nvlink({(gpu, link): None for gpu in range(4) for link in (6, 7)}),
    "the last of every GPU": nvlink(links=16),
    "by DCGM": link_status(UP, "UU__" + UP[4:]),
}


@pytest.mark.parametrize("text", PARTLY_LISTED.values(), ids=PARTLY_LISTED)
def test_links_that_are_left_out_neither_pass_nor_fail(analyze, text):
    (finding,) = analyze(table() + text).findings
    assert (finding.kind, finding.suspects) == ("NotTested", [])
    assert "only some links" in finding.message


@pytest.mark.parametrize("text", HEALTHY.values(), ids=HEALTHY)
def test_a_healthy_status_proves_nothing_and_spoils_nothing(analyze, text):
    (finding,) = analyze(text).findings
    assert (finding.kind, "shows no fault" in finding.message) == ("NotTested", True)
    for both in (text + table(), table() + text):
        assert analyze(both).verdict == "Passed"


FAULTY = {
    "dead link": (nvlink(DEAD), f"LinkDown {GPU_2}"),
    "link left out": (nvlink({(2, 7): None}), f"LinkDown {GPU_2}"),
    "one GPU asked": (nvlink(DEAD, gpus=[2]), f"LinkDown {GPU_2}"),
    "dropped since": (nvlink() + nvlink(DEAD), f"LinkDown {GPU_2}"),
    "slow link": (nvlink({(2, 7): "25 GB/s"}), f"LinkDown {GPU_2}"),
    "a switch": (nvlink({(n, 7): "<inactive>" for n in range(4)}), "LinkDown group"),
    "errors grew": (
        counters("Symbol Errors", 1) + counters("Symbol Errors", 9),
        "LinkErrors gpu unnamed-host GPU 1",
    ),
    "degraded": (query({2: {"Bandwidth": "Degraded"}}), f"FabricUnhealthy {GPU_2}"),
    "summary": (query({2: {"Summary": "Unhealthy"}}), f"FabricUnhealthy {GPU_2}"),
    "unregistered": (query({2: {"State": "In Progress"}}), f"FabricUnhealthy {GPU_2}"),
    "misconfigured": (
        query({2: {"Incorrect Configuration": "Insufficient NVLinks"}}),
        f"FabricUnhealthy {GPU_2}",
    ),
    "grepped": (
        "".join(f"Fabric\n State : Completed\n Status : {s}\n--\n" for s in ("Success", "Timeout")),
        "FabricUnhealthy gpu unnamed-host GPU 1",
    ),
    "remapping": (query({2: {"Remapping Failure Occurred": "Yes"}}), f"GpuFault {GPU_2}"),
    "ECC": (query({2: {"DRAM Uncorrectable": "2"}}), f"GpuFault {GPU_2}"),
    "needs a reset": (query({2: {"GPU Recovery Action": "Reset"}}), f"GpuFault {GPU_2}"),
    "fields need a reset": (
        query({2: {"DRAM Correctable": "GPU requires reset"}}),
        f"GpuFault {GPU_2}",
    ),
    "dcgmi": (link_status(UP, UP, "D" * 18), f"LinkDown {GPU_2}"),
    "dcgmi, a switch": (link_status(*["DD" + "U" * 16] * 4), "LinkDown group"),
    "health": (health("Failure", *down(2, [6, 7])), f"LinkDown {GPU_2}"),
    "health, replays": (
        health("Failure", "Detected 4 replay NvLink errors on GPU 2's NVLink (should be 0)"),
        f"LinkErrors {GPU_2}",
    ),
    "diag": (diag("PCIe", "Fail - GPU: 2", ", ".join(down(2, range(18)))), f"LinkDown {GPU_2}"),
    **{
        f"diag {n} as JSON": (diag_json("Fail", *down(2, [6, 7]), version=n), f"LinkDown {GPU_2}")
        for n in (2, 3, 4)
    },
    "health as JSON": (health_json("Failure", *down(2, [6])), f"LinkDown {GPU_2}"),
    **{
        f"{section} grew in JSON": (
            counters_json(section, label, 1) + counters_json(section, label, 5),
            f"LinkErrors {GPU_2}",
        )
        for section, label in [("Link 3", "Replay Error"), ("Error Detail", "Rx Symbol Error")]
    },
    "diag, cut down": (
        diag("Error", "GPU 2 has uncorrectable memory errors and row")
        + f"| |  {'remappings are pending':46}|\n",
        f"GpuFault {GPU_2}",
    ),
    "a pasted apostrophe": (
        diag_json("Fail", down(2, [6])[0].replace("'", "\u2019")),
        f"LinkDown {GPU_2}",
    ),
    "diag, ECC": (
        diag_json("Fail", "Detected 2 ecc_dbe_volatile_total for GPU 2"),
        f"GpuFault {GPU_2}",
    ),
    "diag, too few links": (
        diag_json("Fail", "GPU 2 Only 16 NvLinks are up out of the expected 18"),
        f"LinkDown {GPU_2}",
    ),
    "health, registration": (
        health("Failure", "GPU 2: Fabric State is Failed (4). Fabric Manager training failed."),
        "FabricUnhealthy node unnamed-host",
    ),
    "diag, memory": (
        diag("", "GPU2: Fail", "GPU 2 had uncorrectable memory errors and row remapping failed."),
        f"GpuFault {GPU_2}",
    ),
}


@pytest.mark.parametrize(("text", "expected"), FAULTY.values(), ids=FAULTY)
def test_a_fault_in_a_status_fails_alone_and_beside_a_table(analyze, text, expected):
    assert outline(analyze(text)) == [expected]
    assert outline(analyze(table(hosts=1) + text)) == [expected.replace("unnamed-host", "tray-00")]
    assert analyze(table() + text).verdict == "Failed"
    named = analyze(table() + pdsh(tray_05=text))
    assert outline(named) == [expected.replace("unnamed-host", "tray-05")]


def test_a_gpu_of_unknown_number_is_named_only_by_a_table_that_has_its_address(analyze):
    text = query({2: {"Summary": "Unhealthy"}}, gpus=[2])
    assert outline(analyze(text)) == ["FabricUnhealthy node unnamed-host"]
    assert outline(analyze(table() + pdsh(tray_05=text))) == ["FabricUnhealthy gpu tray-05 GPU 2"]


UNUSABLE = {
    "no link": (link_status("D" * 18, "D" * 18), "fabric manager"),
    "no bridge": (health("Failure", *down(0, range(12))), "fabric manager"),
    "nobody registered": (query({n: {"State": "In Progress"} for n in range(4)}), "fabricmanager"),
    "IMEX versions": (imex(["READY"] * 2, ["C !V!", "!V! C"], "DEGRADED"), "one version"),
    "still training": (
        query({n: {"State": "In Progress"} for n in range(4)}) + nvlink(DEAD),
        "fabricmanager",
    ),
    "DCGM, not started": (
        health("Failure", "GPU 2: Fabric State is Not Started (1)."),
        "fabricman",
    ),
    "IMEX as JSON": (imex_json(["READY", "UNAVAILABLE"], "DEGRADED"), "nvidia-imex"),
    "diag as JSON": (diag_json("Fail"), "DCGM"),
    "diag did not run": ('{"DCGM Diagnostic": {"runtime_error": "No GPU"}}\n', "DCGM"),
    "IMEX node lost": (LOST, "nvidia-imex"),
    "IMEX list": ("No matching network interface found for any IP addresses\n", "nodes_config"),
    "manager's version": (MISMATCH, "driver's version"),
    "diag set-up": (diag("Persistence Mode", "Fail", "Persistence mode is disabled."), "DCGM"),
    "diag without a reason": (diag("Memtest", "Fail - All"), "DCGM"),
}


@pytest.mark.parametrize(("text", "advice"), UNUSABLE.values(), ids=UNUSABLE)
def test_a_set_up_mistake_blames_nobody_and_never_passes(analyze, text, advice):
    for group in (analyze(text), analyze(table() + text)):
        (finding,) = group.findings
        assert (group.verdict, finding.suspects) == ("Inconclusive", [])
        assert advice in finding.next_step


@pytest.mark.parametrize("name", ["no link", "nobody registered", "IMEX versions"])
def test_such_a_mistake_excuses_a_slow_table(analyze, name):
    assert outline(analyze(table(SLOW) + UNUSABLE[name][0])) == ["SetupError group"]


def test_a_dead_link_absorbs_its_slowness_and_its_xid(analyze):
    text = sample("matrix-one-link-down.txt") + pdsh(tray_07=nvlink(DEAD))
    assert outline(analyze(text)) == ["LinkDown gpu tray-07 GPU 2"]
    assert outline(analyze(pdsh(tray_07=nvlink(DEAD) + FATAL))) == ["LinkDown gpu tray-07 GPU 2"]


def test_the_query_tells_which_gpu_an_xid_is_of(analyze):
    assert outline(analyze(pdsh(n1=query() + FATAL))) == ["LinkErrors gpu n1 GPU 2"]


@pytest.mark.parametrize(
    "text",
    [
        pdsh(elm=nvlink(), oak=nvlink(DEAD)),
        f"{'-' * 16}\nelm\n{'-' * 16}\n{nvlink()}{'-' * 16}\noak\n{'-' * 16}\n{nvlink(DEAD)}",
        f"root@elm:~# nvidia-smi nvlink\n{nvlink()}[me@oak ~]$ nvidia-smi nvlink\n{nvlink(DEAD)}",
    ],
    ids=["pdsh", "dshbak", "prompts"],
)
def test_hosts_stay_apart(analyze, text):
    group = analyze(text)
    assert (group.nodes, outline(group)) == (["elm", "oak"], ["LinkDown gpu oak GPU 2"])


@pytest.mark.parametrize(
    ("tag", "host"),
    [
        ("{:2}: ", "host-of-task-1"),
        ("[1,{}]<stdout>:", "host-of-task-1"),
        ("[{}] ", "host-of-task-1"),
    ],
)
def test_a_launchers_tasks_stay_apart(analyze, analyze_all, tag, host):
    sick = nvlink(DEAD, machine="b")
    links = tagged(tag, nvlink(machine="a"), sick, nvlink(machine="c"))
    assert outline(analyze(links)) == [f"LinkDown gpu {host} GPU 2"]
    assert outline(analyze(tagged(tag, "", FATAL))) == [f"LinkErrors node {host}"]
    assert analyze_all(table() + links)[-1].verdict == "Failed"


@pytest.mark.parametrize(
    "text", [nvlink(DEAD), FATAL, "RuntimeError: CUDA error: uncorrectable ECC error encountered"]
)
def test_a_pod_is_named_but_never_as_a_part_to_pull(analyze, text):
    group = analyze(tagged("[pod/driver-{}/main] 2026-01-15T02:00:01.123456789Z ", "", text))
    (found,) = group.findings
    assert (group.verdict, found.suspects) == ("Failed", [])
    assert "driver-1" in found.message
    assert found.next_step.startswith("Find the node that ran driver-1,")
    assert "Drain driver-1" not in found.next_step


@pytest.mark.parametrize(
    ("text", "expected"),
    [(nvlink(DEAD), "LinkDown gpu {} GPU 2"), (FATAL, "LinkErrors node {}")],
    ids=["links", "Xid"],
)
def test_tasks_on_one_host_are_not_many_hosts(analyze, text, expected):
    assert outline(analyze(tagged("{}: ", *[text] * 8))) == [expected.format("host-of-task-0")]


@pytest.mark.parametrize("heading", ["{} | CHANGED | rc=0 >>\n", "[1] 12:00:01 [SUCCESS] {}\n"])
def test_ansible_and_pssh_name_their_hosts(analyze, heading):
    text = heading.format("oak") + link_status(UP, "D" * 18) + heading.format("elm")
    assert outline(analyze(text + link_status(UP, UP))) == ["LinkDown gpu oak GPU 1"]


def test_interleaved_json_is_each_hosts_own(analyze):
    text = pdsh(n1=diag_json(), n2=diag_json("Fail", *down(2, [6])), n3=diag_json())
    assert outline(analyze(text)) == ["LinkDown gpu n2 GPU 2"]


def test_a_host_that_is_still_starting_is_not_blamed_and_hides_no_fault(analyze):
    starting = query({n: {"State": "In Progress"} for n in range(4)}) + nvlink(DEAD)
    (finding,) = analyze(pdsh(n1=query(), n2=starting)).findings
    assert (finding.kind, finding.suspects, "on n2" in finding.message) == ("SetupError", [], True)
    group = analyze(pdsh(n1=query() + nvlink(DEAD), n2=starting))
    assert outline(group) == ["LinkDown gpu n1 GPU 2", "SetupError group"]


UNREAD = {
    "xml": "<nvidia_smi_log>\n",
    "csv": "index, fabric.state\n0, Completed\n",
    "grep": "\t Link 7: <inactive>\n",
    **{
        name: "".join(f"<worker 1> {line}\n" for line in text.splitlines())
        for name, text in {
            "query": query(),
            "nvlink": nvlink(DEAD),
            "link status": link_status(UP, "D" + UP[1:]),
            "diag": diag(result="Fail - GPU: 1"),
            "health": health("Failure"),
            "imex": "Domain State: DEGRADED",
        }.items()
    },
}


@pytest.mark.parametrize("before", ["", table()], ids=["alone", "beside a table"])
@pytest.mark.parametrize("name", UNREAD)
def test_status_that_is_not_read_does_not_pass(analyze, before, name):
    group = analyze(before + UNREAD[name])
    assert group.verdict == "Inconclusive"
    assert "without -x" in group.findings[0].next_step


def test_hosts_without_names_stay_apart_by_their_uuids(analyze):
    assert outline(analyze(nvlink(DEAD) + nvlink(machine="other"))) == [f"LinkDown {GPU_2}"]


def test_hosts_that_clush_folded_are_each_counted(analyze):
    rule, short = "-" * 15, link_status(*["DD" + "U" * 16] * 4)
    group = analyze(
        f"{rule}\nn[08-11,14] (5)\n{rule}\n{short}{rule}\nn12\n{rule}\n{link_status(UP)}"
    )
    assert group.nodes == ["n08", "n09", "n10", "n11", "n14", "n12"]
    assert outline(group) == ["LinkDown group"]


def test_a_switch_is_seen_across_hosts_that_the_table_did_not_use(analyze):
    dumps = pdsh(**{f"tray_{n:02}": nvlink(DEAD) for n in range(6)})
    assert outline(analyze(table(hosts=2) + dumps)) == ["LinkDown group"]


def test_a_fault_on_another_host_is_a_group_of_its_own(analyze_all):
    ran, other = analyze_all(table() + pdsh(n9=FATAL))
    assert (ran.verdict, outline(other)) == ("Passed", ["LinkErrors node n9"])


def test_a_full_name_and_a_short_one_are_one_host(analyze):
    text = table() + pdsh(**{"tray-05.example.com": FATAL})
    assert outline(analyze(text)) == ["LinkErrors gpu tray-05 GPU 2"]


def test_interleaved_tables_are_each_hosts_own(analyze_all):
    fast, slow = table(hosts=1, host="n1"), table(SLOW, hosts=1, host="n2")
    groups = analyze_all(pdsh(n1=fast, n2=slow))
    assert list(map(speeds, groups)) == [speeds(*analyze_all(each)) for each in (fast, slow)]
    assert groups[0].verdict == "Passed"


def test_a_tray_in_another_clique_fails_only_if_there_should_be_one(analyze):
    apart = query({n: {"CliqueId": "7"} for n in range(4)})
    text = pdsh(n1=query(), n2=query(), n3=apart)
    assert "smallest is on n3" in analyze(text).notes[-1]
    assert outline(analyze(text, one_clique=True)) == ["FabricUnhealthy node n3"]


def test_too_many_gpus_are_refused(analyze):
    with pytest.raises(InputError, match="limit of 4,096 GPUs"):
        analyze("Fabric\nState : Completed\n" * 5000)


def test_a_report_in_json_that_is_too_large_is_refused(analyze):
    with pytest.raises(InputError, match="too large"):
        analyze(diag_json("Warn", *["x" * 1900] * 20_000))
