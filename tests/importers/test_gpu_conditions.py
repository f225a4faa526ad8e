"""Dumps of GPUs that await a reset, have bad memory or are braked."""

import re

import pytest

from tests.importers.outputs import SLOW, table
from tests.importers.status_outputs import diag, diag_json, health, nvlink, pdsh, query
from tests.importers.test_command_output import judged
from tests.judge.builders import outline

BRAKE = {"HW Slowdown": "Active", "HW Power Brake Slowdown": "Active"}
FIELDS = {
    "reset": ({"GPU Recovery Action": "Reset"}, "reset the GPU"),
    "reboot": ({"GPU Recovery Action": "Reboot"}, "reboot it"),
    "node reboot": ({"GPU Recovery Action": "Node Reboot"}, "reboot it"),
    "drain and reset": ({"GPU Recovery Action": "Drain and Reset"}, "reset the GPU"),
    "a new action": ({"GPU Recovery Action": "Cold Start"}, "reset the GPU"),
    "reset required": ({"Reset Required": "Yes"}, "reset the GPU"),
    "recommended": ({"Drain and Reset Recommended": "Yes"}, "reset the GPU"),
    "in place of values": (
        dict.fromkeys(("Pending", "TPC Repair Pending"), "[GPU requires reset]"),
        "reset the GPU",
    ),
    "row": ({"Pending": "Yes"}, "reset the GPU"),
    "page": ({"Pending Page Blacklist": "Yes"}, "reset the GPU"),
    "channel": ({"Channel Repair Pending": "Yes"}, "reset the GPU"),
    "TPC": ({"TPC Repair Pending": "Yes"}, "reset the GPU"),
    "unrepairable": ({"Unrepairable Memory": "Yes"}, "replaced"),
    "SRAM": ({"SRAM Threshold Exceeded": "Yes"}, "replaced"),
    "ECC": ({"DRAM Uncorrectable": "3"}, "dcgmi diag"),
    "brake": (BRAKE, "Check the power"),
    "heat": ({"HW Slowdown": "Active", "HW Thermal Slowdown": "Active"}, "Check the cooling"),
}
ROW = "|   {}  NVIDIA H100 80GB HBM3          On  |   00000000:3B:00.0 Off | {:>20} |\n"
SLOWED = (
    "because of clocks event starting 2.0 seconds into the test. clocks_event_reason_hw_slowdown"
)


def grep(pattern, text):
    return "".join(line for line in text.splitlines(True) if re.search(pattern, line))


def old_ecc(volatile, aggregate):
    counts = "".join(
        f"{period}\nSingle Bit\nTotal : 7\nDouble Bit\nDevice Memory : {n}\nTotal : {n}\n"
        for period, n in (("Volatile", volatile), ("Aggregate", aggregate))
    )
    return query().replace("GPU 00000003", f"{counts}GPU 00000003")


UNFIT = {
    **{name: (query({2: fields}), advice) for name, (fields, advice) in FIELDS.items()},
    "an old driver's ECC": (old_ecc(1, 1), "dcgmi diag"),
    "a fault and then a lesser one": (
        query({2: {"GPU Recovery Action": "Reset", "SW Thermal Slowdown": "Active"}}),
        "reset the GPU",
    ),
    "one section": (grep("^GPU|Slowdown", query({2: BRAKE})), "Check the power"),
    "in a loop": (query() + query({2: BRAKE}) + query() + query(), "Check the power"),
    "a slowdown twice": (query({2: {"HW Slowdown": "Active"}}) * 2, "Check the power"),
    "asked again by itself": (
        query() + grep("NVSMI|^GPU|Slowdown", query({2: BRAKE}, gpus=[2])),
        "Check the power",
    ),
    "DCGM's action": (
        health("Failure", "GPU 2 requires a reset to recover from a fault. Recovery action: 1"),
        "reset the GPU",
    ),
    "DCGM only warns": (
        health("Warning", "A pending retired page has been detected in GPU 2."),
        "reset the GPU",
    ),
    "DCGM's slowdown": (diag("Stress", "Fail", f"Clocks event for GPU 2 {SLOWED}"), "power"),
    "DCGM's Xid": (diag_json("Fail", "Detected XID 173 for GPU 2"), "reset the GPU"),
    "a new Xid": (query() + "NVRM: Xid (PCI:0002:01:00): 167, PRI Timeout\n", "reboot it"),
}


@pytest.mark.parametrize(("text", "advice"), UNFIT.values(), ids=UNFIT)
def test_an_unfit_gpu_is_named_alone_beside_a_table_and_from_a_command(analyze, text, advice):
    alone = analyze(text)
    assert outline(alone) == ["GpuFault gpu unnamed-host GPU 2"]
    assert advice in alone.findings[0].next_step
    assert outline(analyze(table() + pdsh(tray_05=text))) == ["GpuFault gpu tray-05 GPU 2"]
    printed = {0: query(machine="a"), 1: text, 2: query(machine="b")}
    assert outline(judged(printed, "perNode", nodes=3)) == ["GpuFault gpu n1 GPU 2"]


@pytest.mark.parametrize("fields", [each for each, _ in FIELDS.values()], ids=FIELDS)
def test_lines_without_their_gpu_name_only_the_node(analyze, fields):
    pattern = "|".join([*fields, "Volatile"])
    sick, well = grep(pattern, query({2: fields})), grep(pattern, query())
    assert analyze(table() + well).verdict == "Passed"
    assert outline(analyze(table() + pdsh(tray_04=well, tray_05=sick))) == ["GpuFault node tray-05"]
    for text in (sick + nvlink(), nvlink() + sick, f"{query()}$ nvidia-smi -q | grep x\n{sick}"):
        assert outline(analyze(text)) == ["GpuFault node unnamed-host"]


@pytest.mark.parametrize(
    ("dumps", "said"),
    [
        ([{"GPU Recovery Action": "Drain P2P", "DRAM Correctable": "GPU requires reset"}], "reset"),
        ([BRAKE | {"SW Thermal Slowdown": "Active"}], "brake"),
        ([{"Pending": "Yes"}, {"SW Thermal Slowdown": "Active"}, {}], "remap"),
        ([{"DRAM Uncorrectable": count} for count in "123"], "during the run"),
        ([{"DRAM Uncorrectable": count} for count in "222"], "since its driver was loaded"),
    ],
)
def test_no_condition_hides_another(analyze, dumps, said):
    group = analyze("".join(query({2: fields}) for fields in dumps))
    assert outline(group) == ["GpuFault gpu unnamed-host GPU 2"]
    assert said in group.findings[0].message


def test_the_plain_table_shows_uncorrectable_errors(analyze):
    text = ROW.format(1, 0) + ROW.format(2, 14)
    assert outline(analyze(text)) == ["GpuFault group"]
    assert outline(analyze(table() + pdsh(tray_05=text))) == ["GpuFault gpu tray-05 GPU 2"]


@pytest.mark.parametrize("before", [health(), diag()], ids=["health", "diag"])
def test_the_plain_table_is_read_after_dcgms(analyze, before):
    assert outline(analyze(before + ROW.format(2, 14))) == ["GpuFault group"]


@pytest.mark.parametrize(
    "doubt",
    [ROW.format(1, "ERR!"), nvlink(links=16), 'DCGM_FI_DEV_XID_ERRORS{gpu="3"} 79\n'],
    ids=["ERR!", "a short list", "a bare Xid"],
)
def test_a_state_in_doubt_hides_no_crash(analyze, doubt):
    crash = "tray-01: Test CUDA failure common.cu:9 'unspecified launch failure'\n"
    assert {each.kind for each in analyze(doubt + crash).findings} == {"Crash", "NotTested"}


def test_a_dump_of_some_gpus_does_not_number_them(analyze):
    [found] = analyze(query({3: BRAKE}, gpus=[1, 3])).findings
    assert (found.scope, "00000003:01:00.0" in found.message) == ("node", True)


DOUBTFUL = {
    "draining": query({2: {"GPU Recovery Action": "Drain P2P"}}),
    "DCGM, draining": health("Warning", "GPU 2 requires traffic quiesced. Recovery action: 3"),
    "a slowdown once": query({2: {"HW Slowdown": "Active"}}) + nvlink() * 2,
    "an unknown Xid": "NVRM: Xid (PCI:0002:01:00): 199, something new\n",
    "a job ended by one": "NVRM: Xid (PCI:0002:01:00): 45, pid=7, caused by previous Xid 199\n",
    "DCGM, an unknown Xid": health("Warning", "Detected XID 58 for GPU 2"),
    "an error for ECC": ROW.format(0, 0) + ROW.format(1, "ERR!"),
    "errors in the next row": "|ERR!  ERR! ERR!    N/A  /  N/A  |   1MiB / 189471MiB |  N/A |\n",
    "an error for power": "| N/A   35C    P0   ERR! /  700W |   1MiB / 81559MiB |  0%  Default |\n",
    "an error for MIG": "|                     |              |          ERR! |\n",
    "infoROM": "WARNING: infoROM is corrupted at gpu 0000:3B:00.0\n",
    "the device plugin's Xid": "health.go:159] XidCriticalError: Xid=79 on Device=GPU-0a1b\n",
    "dcgm-exporter's Xid": 'DCGM_FI_DEV_XID_ERRORS{gpu="3",Hostname="tray-03"} 149\n',
    "from Prometheus' table": 'DCGM_FI_DEV_XID_ERRORS{gpu="3", job="dcgm"}\t119\n',
    "its count of an Xid": 'DCGM_EXP_XID_ERRORS_COUNT{gpu="3",xid="79"} 1\n',
    "its long line": f'DCGM_FI_DEV_XID_ERRORS{{err_code="119",err_msg="",a="{"x" * 999}"}} 119\n',
    "an Xid beside another node's": pdsh(
        tray_00="NVRM: Xid (PCI:0002:01:00): 154, changed from 0x1 to 0x0 (None)\n",
        tray_01='DCGM_FI_DEV_XID_ERRORS{gpu="2"} 154\n',
    ),
    "an error for ECC, after DCGM": health() + ROW.format(1, "ERR!"),
    **{
        f"{error} for {key}": query({2: {key: error}})
        for key in ("GPU Recovery Action", "DRAM Uncorrectable", "HW Slowdown", "Pending")
        for error in ("Unknown Error", "[Unknown Error]")
    },
    "an error for a section": query() + "    Remapped Rows       : Unknown Error\n",
    "ECC of an unknown period": "DRAM Uncorrectable     : 0\nDRAM Uncorrectable     : 2\n",
    "XML": "<gpu_recovery_action>Reset</gpu_recovery_action>\n",
    "CSV": "index, ecc.errors.uncorrected.volatile.total\n0, 2\n",
    "CSV without a header": "$ nvidia-smi --query-remapped-rows=remapped_rows.pending\n1\n",
    **{
        f"{name}, behind a prefix": "".join(f"<worker 1> {k}    : {v}\n" for k, v in each.items())
        for name, (each, _) in FIELDS.items()
        if name != "in place of values"
    },
}


@pytest.mark.parametrize("text", DOUBTFUL.values(), ids=DOUBTFUL)
def test_what_may_be_a_fault_does_not_pass(analyze, text):
    assert outline(analyze(table() + text)) == ["NotTested group"]


@pytest.mark.parametrize(
    "text",
    [
        old_ecc(0, 5),
        'DCGM_FI_DEV_XID_ERRORS{gpu="0"} 0\nDCGM_FI_DEV_XID_ERRORS{gpu="1"} 31\n',
        "+ grep -c 'XidCriticalError: Xid=79' plugin.log\n",
        'DCGM_EXP_XID_ERRORS_COUNT{gpu="3",xid="79"} 0\n',
        "web-1  | npm ERR! code ENOENT |\n",
        query() + health("Warning", "Detected XID 13 for GPU 2"),
        "Volatile\nDRAM Uncorrectable : 0\nDRAM Uncorrectable : 5\n",
        query({2: {"GPU Recovery Action": "N/A", "DRAM Uncorrectable": "N/A"}}),
        ROW.format(0, 0) + ROW.format(1, "N/A") + ROW.format(2, "Off"),
    ],
)
def test_lifetime_counts_and_missing_values_pass(analyze, text):
    assert analyze(table() + text).verdict == "Passed"


def test_a_brake_on_most_trays_points_to_their_power(analyze):
    def rack(braked):
        dumps = [query(dict.fromkeys(range(4), BRAKE) if n < braked else {}) for n in range(18)]
        return pdsh(**{f"tray_{n:02}": grep("^GPU|HW", text) for n, text in enumerate(dumps)})

    assert outline(analyze(table() + rack(18))) == ["GpuFault group"]
    assert outline(analyze(table(SLOW) + rack(18)))[0] == "GpuFault group"
    assert outline(analyze(rack(4))) == [f"GpuFault node tray-0{n}" for n in range(4)]
