"""ibstat, mlxlink, perftest and nvidia-smi topo: alone, beside a table, and from a command."""

import json
import re

import pytest

from commval.errors import InputError
from tests.importers import status_outputs as status
from tests.importers.outputs import SLOW, kinds, sample, table
from tests.importers.test_command_output import judged
from tests.judge.builders import outline

UP, POLLING = ("Active", "LinkUp", 400), ("Down", "Polling", 10)
DISABLED, INIT = ("Down", "Disabled", 40), ("Initializing", "LinkUp", 400)
RULE = "-" * 87 + "\n"


def at(rate):
    return "Active", "LinkUp", rate


def ibstat(*ports, layer="InfiniBand", model="MT4129", first=0, per_card=1):
    return "".join(
        f"CA 'mlx5_{number}'\n\tCA type: {model}\n\tNumber of ports: 1\n"
        f"\tSystem image GUID: 0x0200c0de00{number // per_card * per_card:04x}00\n\tPort 1:\n"
        f"\t\tState: {state}\n\t\tPhysical state: {physical}\n\t\tRate: {rate}\n"
        f"\t\tSM lid: 1\n\t\tLink layer: {layer}\n"
        for number, (state, physical, rate) in enumerate(ports, first)
    )


def ibstatus(*ports):
    return "".join(
        f"Infiniband device 'mlx5_{number}' port 1 status:\n\tstate:\t\t 4: {state.upper()}\n"
        f"\tphys state:\t 5: {physical}\n\trate:\t\t {rate} Gb/sec (4X NDR)\n"
        "\tlink_layer:\t InfiniBand\n\n"
        for number, (state, physical, rate) in enumerate(ports)
    )


def devinfo(*ports):
    return "".join(
        f"hca_id:\tmlx5_{number}\n\tvendor_part_id:\t\t\t4129\n\t\tport:\t1\n"
        f"\t\t\tstate:\t\t\tPORT_{state.upper()} (4)\n\t\t\tlink_layer:\t\tInfiniBand\n"
        for number, (state, _, _) in enumerate(ports)
    )


def mlxlink(changed=None, *, as_json=False):
    sections = {
        "Operational Info": {"State": "Active", "Physical state": "ETH_AN_FSM_ENABLE"},
        "Troubleshooting Info": {"Status Opcode": "0", "Recommendation": "No issue was observed."},
        "Physical Counters and BER Info": {
            "Time Since Last Clear [Min]": "14400.5",
            "Symbol BER": "15E-255",
            "Effective Physical BER": "15E-255",
            "Raw Physical BER": "3E-7",
            "Link Down Counter": "4",
        },
        "Module Info": {"Module State": "Ready state", "Temperature [C]": "45 [-10..80]"},
    }
    for fields in sections.values():
        fields |= {key: value for key, value in (changed or {}).items() if key in fields}
    if as_json:
        return json.dumps({"result": {"output": sections}, "status": {"code": 0}}, indent=3) + "\n"
    return "".join(
        f"\n{title}\n{'-' * len(title)}\n"
        + "".join(f"{key:35}: \x1b[32m{value}\x1b[0m\n" for key, value in fields.items())
        for title, fields in sections.items()
    )


BW = " #bytes     #iterations    BW peak[Gb/sec]    BW average[Gb/sec]   MsgRate[Mpps]\n"
ROW = " 65536      5000             391.20             390.93 \t\t   0.745\n"
WAITING = "\n" + "*" * 36 + "\n* Waiting for client to connect... *\n" + "*" * 36 + "\n"
CUDA = "initializing CUDA\nListing all CUDA devices in system:\n"


def perftest(title="RDMA_Write BW", results=BW + ROW + RULE):
    return (
        f"{RULE}                    {title} Test\n Dual-port    : OFF\t\tDevice      : mlx5_1\n"
        f"{RULE} local address: LID 0x25\n remote address: LID 0x29\n{RULE}{results}"
    )


def topo(links, *, gpus=8, between=None):
    """`links` is each GPU's count, or that of all. `between` gives a pair's instead."""
    counts = [links] * gpus if isinstance(links, int) else links
    names = [f"GPU{gpu}" for gpu in range(len(counts))]
    lines = ["\t\x1b[4m" + "\t".join([*names, "NIC0", "CPU Affinity"]) + "\x1b[0m"]
    for gpu, own in enumerate(counts):
        row = [between(gpu, peer) if between else min(own, n) for peer, n in enumerate(counts)]
        cells = [" X " if peer == gpu else f"NV{n}" if n else "SYS" for peer, n in enumerate(row)]
        lines.append("\t".join([names[gpu], *cells, "PIX", "0-71"]))
    return "\n".join(lines) + "\n\nLegend:\n\n  X    = Self\n\nNIC Legend:\n\n  NIC0: mlx5_0\n"


def head(text, lines):
    return "".join(text.splitlines(keepends=True)[:lines])


def cube(gpu, peer):
    return {1: 1, 2: 1, 3: 2, 4: 2}.get(gpu ^ peer, 0)


def listing(*models):
    """`nvidia-smi -L`."""
    return "".join(status.nvlink(model=each, gpus=[n], links=0) for n, each in enumerate(models))


def dcgm_counts(links, of=18):
    return (
        "| Health Monitor Report |\n| Overall Health | Failure |\n| -> GPU ID: 2 | Failure |\n"
        f"|  | GPU 2: Only {links} NvLinks are up out of the expected {of} |\n"
    )


def dcgm_names(links):
    return "".join(f"GPU 2's NvLink link {link} is currently down\n" for link in links)


def a100s(*with_mig):
    text = status.query(dict.fromkeys(with_mig, MIG_ON)).replace("GB200", "A100-SXM4-80GB")
    return text.replace(status.CLUSTER, "N/A")


def links_off(*gpus, model="NVIDIA A100-SXM4-80GB", links=12):
    inactive = {(gpu, link): "<inactive>" for gpu in gpus for link in range(links)}
    return status.nvlink(inactive, model=model, links=links)


MIG_ON, MIG_DEVICE = {"Current": "Enabled"}, "  MIG 1g.10gb     Device  0: (UUID: MIG-1)\n"
A100, TO_A_PEER = "NVIDIA A100-SXM4-80GB", {(0, link): "<inactive>" for link in range(4)}
BRIDGE = ibstat(*[at(100)] * 4, first=8, per_card=4)
FRONT_END = ibstat(*[UP] * 4, layer="Ethernet", first=4)
MIG_TABLE = "| MIG devices:   |\n"
P2P = "\tGPU0\tGPU1\tGPU2\n GPU0\tX\tOK\tNS\n GPU1\tOK\tX\tCNS\n GPU2\tNS\tCNS\tX\n"
AMBER = "mlxlink -d mlx5_0 --amber_collect /tmp/a.csv"
BAD_SIGNAL = {"Status Opcode": "15", "Recommendation": "Bad signal integrity."}
LATENCY = " #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]\n"
SOUND = {
    "spare Ethernet": sample("ibstat-unused-ports.txt"),
    "disabled beside all rails": ibstat(*[UP] * 8, DISABLED, DISABLED),
    "second ports": ibstat(UP, POLLING, UP, POLLING, per_card=2),
    "slower storage": ibstat(*[UP] * 8) + ibstat(*[at(200), DISABLED] * 2, first=8, per_card=2),
    "unused adapter": ibstat(UP, UP) + ibstat(POLLING, model="MT4123", first=2),
    "HGX B200": ibstat(*[UP] * 8) + BRIDGE,
    "a GUID for each function": re.sub(
        r"(?<=000)([89ab])00", r"00\1", ibstat(*[UP] * 8, *[at(100)] * 4)
    ),
    "slower cards, half of them unused": ibstat(*[UP] * 4)
    + ibstat(at(200), at(200), DISABLED, DISABLED, model="M", first=4),
    "RoCE": ibstat(*[UP, DISABLED] * 4, layer="Ethernet"),
    "ibstatus": ibstatus(UP, UP, at(200)),
    "RoCE's second ports": ibstat(UP, DISABLED, DISABLED, UP, layer="Ethernet", per_card=2),
    "a spare beside the rails": ibstat(*[UP] * 8, DISABLED, layer="Ethernet"),
    "one port of two front-end cards": ibstat(*[UP] * 4)
    + ibstat(at(200), *[DISABLED] * 3, layer="Ethernet", model="MT41692", first=4, per_card=2),
    "ibstatus with storage": ibstatus(*[UP] * 8, at(200), at(200)),
    "ibv_devinfo": devinfo(UP, UP),
    "mlxlink": mlxlink() * 2,
    "mlxlink --json": mlxlink(as_json=True),
    "mlxlink and a fabric": mlxlink() + status.query() + mlxlink(),
    "perftest": sample("perftest-healthy.txt"),
    "server": WAITING + CUDA + perftest() + "deallocating GPU buffer 00007f11\n",
    "sweep": perftest("Send Bidirectional BW", BW + ROW.replace("390.93", "0.00") + ROW + RULE),
    "both sides": WAITING + status.tagged("", perftest(), perftest()),
    "one after another": perftest() * 3,
    "results only": BW + ROW + RULE,
    "latency": perftest("Send Latency", LATENCY + " 2  1000  1.1  4.2  1.25  1.3\n" + RULE),
    "server of reads": WAITING + perftest("RDMA_Read Latency", ""),
    **{f"NV{links}": topo(links) for links in (0, 6, 8, 12, 18)},
    "mesh of NV4": topo(4, gpus=4),
    "mesh of NV6": topo(6, gpus=4),
    "one GPU": "\tGPU0\tCPU Affinity\tNUMA Affinity\nGPU0\t X \t0-15\t0\n",
    "bridged pairs": topo(0, between=lambda a, b: 18 * (a // 2 == b // 2)),
    "one bridge": topo([12, 12, 0, 0]),
    "bridged fours": topo(0, between=lambda a, b: 6 * (a // 4 == b // 4)),
    "cube": topo(0, between=cube),
    "half a cube": topo(0, gpus=4, between=cube),
    "display GPU": topo([4, 4, 4, 0, 4]) + topo([18] * 8 + [0]),
    "MIG": topo([12] * 7 + [0]) + listing(*["A100"] * 8) + MIG_DEVICE,
    "MIG by its mode": status.query({3: MIG_ON}) + topo([18, 18, 18, 0]),
    "MIG and its links": a100s(3) + links_off(3),
    "MIG and DCGM's links": a100s(2) + dcgm_names(range(12)),
    "unused cards without rates": devinfo(*[UP] * 4)
    + devinfo(*[POLLING] * 4).replace("4129", "4123").replace("mlx5_", "mlx5_1"),
    "MIG in the list": listing(*["A100"] * 4) + MIG_DEVICE + links_off(3),
    "MIG on every GPU": a100s(*range(4)) + links_off(*range(4)),
    "HGX B200 with two rails": ibstatus(UP, UP, *[at(100)] * 4),
    "as many unused cards": ibstat(*[UP] * 4) + ibstat(*[DISABLED] * 4, model="M", first=4),
    "HGX B200 on RoCE": ibstat(*[UP] * 8, layer="Ethernet") + BRIDGE,
    "a display card's links": links_off()
    + status.nvlink(model="NVIDIA T400 4GB", gpus=[4], links=0)
    + "NVML: Unable to retrieve NVLink information as all links are inActive\n",
    "two cards beside the board": topo([18] * 8 + [0] * 2),
    "a card's links": links_off()
    + status.nvlink(model="NVIDIA L4", gpus=[4], links=0)
    + "NVML: Unable to retrieve NVLink information as all links are inActive\n",
    "four cards beside the board": listing(*["H100"] * 8, *["L4"] * 4) + topo([18] * 8 + [0] * 4),
    "wrapped": re.sub(r"(GPU\d\t.{22})", r"\1\n", topo(18)),
    "cut in a cell": head(topo(18), 3).partition("8\tPIX")[0],
    "beside p2p": topo(18) + P2P,
}
COMPLETION = " Completion with error at client\n Failed status {}: wr_id 0 syndrom 0x81\n"
# What the message says, and what the advice does.
TROUBLED = [
    (sample("ibstat-port-down.txt"), "mlx5_2 port 1 is Down (Polling)", "cable"),
    (ibstat(UP, POLLING), "mlx5_1 port 1 is Down", "cable"),
    (ibstat(UP, INIT, UP), "mlx5_1 port 1 is Initializing", "switch port"),
    (ibstat(UP, at(100), UP), "mlx5_1 port 1 runs at 100 Gb/s beside ports at 400", "cable"),
    (ibstat(*[UP] * 7, DISABLED), "mlx5_7 port 1 is Down (Disabled)", "cable"),
    (ibstat(*[UP] * 7, DISABLED, layer="Ethernet"), "mlx5_7", "cable"),
    (ibstat(*[POLLING] * 8) + BRIDGE, "mlx5_0 port 1 is Down", "cable"),
    (ibstat(POLLING) + ibstat(UP, layer="Ethernet", first=1), "mlx5_0", "cable"),
    (ibstat(*[UP] * 7, *[DISABLED] * 3), "mlx5_7", "cable"),
    (ibstat(UP) + "ibpanic: [7] main: stat of IB device 'mlx5_1' failed\n", "mlx5_1", "PCI bus"),
    *(
        (ibstat(*[DISABLED] * down, *[UP] * (rails - down), layer=layer), "mlx5_0", "cable")
        for layer in ("InfiniBand", "Ethernet")
        for rails, down in ((4, 2), (4, 3), (8, 4), (8, 7))
    ),
    (ibstat(*[DISABLED] * 8, layer="Ethernet") + ibstat(UP, model="M", first=8), "mlx5_0", "cable"),
    (ibstat(*[UP] * 7, DISABLED, at(200), at(200), layer="Ethernet"), "mlx5_7 port 1 is", "cable"),
    (devinfo(*[UP] * 4, *[POLLING] * 4), "mlx5_4", "cable"),
    (
        ibstat(*[UP] * 3, at(100), layer="Ethernet") + ibstat(*[UP] * 4, model="M", first=4),
        "mlx5_3 port 1 runs at 100",
        "cable",
    ),
    (a100s(2) + a100s() + links_off(2), "MIG was turned", "after"),
    (topo([18] * 7 + [0]) + MIG_TABLE, "whether MIG is the reason", "-q"),
    (listing(*["A100"] * 8) + MIG_DEVICE + topo([12] * 6 + [0] * 2), "GPU 6", "-q"),
    (status.query(dict.fromkeys((1, 2, 3), MIG_ON)) + topo(0, gpus=4), "GPU 0", "nvlink --status"),
    (listing("A100") + MIG_DEVICE + listing("A100") + links_off(0), "MIG was turned", "after"),
    (MIG_TABLE + links_off(3), "whether MIG is the reason", "-q"),
    ("    MIG Mode\n        Current      : Enabled\n" + links_off(3), "GPU 3", "-q"),
    (a100s(3) + status.nvlink(TO_A_PEER, model=A100, links=12), "GPU 0", "turn MIG off"),
    (ibstat(*[at(100)] * 4, POLLING, POLLING), "mlx5_4", "cable"),
    (ibstat(*[UP] * 6, *[at(100)] * 4), "runs at 100", "cable"),
    (re.sub("0x\\w+", "0x946dxxxxxxxxxx5c", ibstat(UP, POLLING)), "mlx5_1", "cable"),
    (ibstat(UP, UP, *[at(100)] * 4), "runs at 100", "cable"),
    (ibstat(*[UP, at(100)] * 4) + ibstat(*[UP] * 4, first=8, per_card=2), "at 100", "cable"),
    (ibstat(UP, UP, DISABLED, DISABLED) + ibstat(*[UP] * 4, model="M", first=4), "mlx5_2", "cable"),
    (MIG_TABLE + status.link_status(*["U" * 12] * 7, "D" * 12), "GPU 7", "-q"),
    (MIG_TABLE + status.link_status(*["U" * 8] * 7, "D" * 8), "GPU 7", "-q"),
    (status.health() + MIG_TABLE + dcgm_names(range(12)), "whether MIG is the reason", "-q"),
    (listing(*["A100"] * 8) + MIG_DEVICE + dcgm_names(range(12)), "GPU 2", "-q"),
    (re.sub(".*Product Name.*\n", "", a100s(2)) + dcgm_names(range(4)), "GPU 2", "-q"),
    (MIG_TABLE + dcgm_names(range(12)), "whether MIG is the reason", "-q"),
    (ibstat(*[UP, at(100)] * 4) + ibstat(*[UP] * 8, layer="Ethernet", first=8), "at 100", "cable"),
    (ibstat(*[("Initializing", "LinkUp", 100)] * 4) + FRONT_END, "No subnet manager", "opensm"),
    (ibstat(*[at(100)] * 3, ("Down", "Polling", 100)) + FRONT_END, "mlx5_3", "cable"),
    (re.sub(".*GUID.*\n", "", ibstat(*[DISABLED] * 4) + FRONT_END), "mlx5_0", "cable"),
    (ibstatus(*[UP] * 7, at(100)), "mlx5_7 port 1 runs at 100", "cable"),
    (ibstat(*[at(10)] * 8), "the lowest speed", "cable"),
    (ibstat(*[UP] * 4, *[at(100)] * 4) + ibstat(UP, layer="Ethernet", first=8), "at 100", "cable"),
    (ibstat(INIT, INIT), "No subnet manager", "opensm"),
    (ibstat(UP, POLLING) + ibstat(UP, UP), "mlx5_1", "cable"),
    (re.sub("0x\\w+", "0xXXXX", ibstat(UP, POLLING, UP)), "mlx5_1", "cable"),
    ("CA: 'mlx5_4'\nPort 1:\nState: Down\nPhysical state: Polling\n", "mlx5_4", "cable"),
    (ibstatus(UP, POLLING), "mlx5_1", "cable"),
    (devinfo(UP, UP, UP, POLLING), "mlx5_3", "cable"),
    (sample("mlxlink-bad-signal.txt"), "mlx5_2", "transceiver"),
    (mlxlink(BAD_SIGNAL) + mlxlink(), "Bad signal integrity", "transceiver"),
    (mlxlink(BAD_SIGNAL, as_json=True), "Bad signal integrity", "transceiver"),
    (f"{'Recommendation':35}: Bad signal integrity\n", "Bad signal", "transceiver"),
    (mlxlink({"State": "Polling"}), "the state Polling", "cable"),
    (mlxlink({"Effective Physical BER": "2E-9"}), "Effective Physical BER 2E-9", "cable"),
    (mlxlink({"Symbol BER": "1E-10"}), "Symbol BER 1E-10", "cable"),
    (mlxlink({"Raw Physical BER": "1E-3"}), "Raw Physical BER 1E-3", "cable"),
    (mlxlink({"Link Down Counter": "57"}), "went down 57 times", "cable"),
    (
        mlxlink().replace("Physical state", "Speed").replace("ETH_AN_FSM_ENABLE", "IB-SDR"),
        "SDR",
        "cable",
    ),
    ("mlxlink -d mlx5_9\n-E- Failed to open device\n", "could not read mlx5_9", "root"),
    (head(ibstat(UP, UP), 15), "ends before the state of mlx5_1", "whole output"),
    (ibstat(*[UP] * 4, *[at(100)] * 4), "runs at 100 Gb/s", "cable"),
    (" Unable to open file descriptor for socket connection Unable to init\n", "connect", "server"),
    ("ib_write_bw -d mlx5_0 --use_cuda=0\nCouldn't allocate MR\n", "GPUDirect RDMA", "DMA-BUF"),
    (f"{AMBER}\n" + mlxlink({"State": "Polling"}), "the state Polling", "cable"),
    (f"{'Symbol BER':35}: 1E-5\n", "Symbol BER 1E-5", "cable"),
    (head(mlxlink(), 5), "ends before", "whole output"),
    (sample("perftest-no-gpudirect.txt"), "GPUDirect RDMA", "nvidia-peermem"),
    (CUDA + "Couldn't allocate MR with error=14\n", "GPUDirect RDMA", "DMA-BUF"),
    ("Couldn't allocate MR\n Couldn't create IB resources\n", "locked memory", "ulimit"),
    (perftest(results=BW + COMPLETION.format(12)), "Failed status 12", "cables"),
    (CUDA + perftest(results=BW + COMPLETION.format(4)), "GPUDirect RDMA", "ACS"),
    (CUDA + " Failed status-remote operation error (11): wr_id 0\n", "GPUDirect RDMA", "ACS"),
    ("Couldn't connect to b:18515\n Unable to init the socket connection\n", "connect", "server"),
    ("IB device mlx5_9 not found\n", "mlx5_9", "ibv_devices"),
    (" Port number 1 state is Down\n Couldn't get context for the device\n", "Down", "cable"),
    (" Unsupported memory type\n Parser function exited with Error\n", "built", "CUDA"),
    ("ib_write_bw: unrecognized option '--use_cuda=0'\n", "built", "CUDA"),
    (perftest() + "Error: BW result is below bw limit\n", "below bw limit", "mlxlink"),
    (perftest().replace("390.93", "0.00"), "0.00 Gb/sec", "mlxlink"),
    (WAITING, "cut off", "again"),
    (perftest(results=""), "cut off", "again"),
    (perftest(results=BW + ROW), "cut off", "again"),
    (perftest(results=BW + ROW) + perftest() * 2, "cut off", "again"),
    (topo([6, 6, 0, 6]), "uneven", "nvlink --status"),
    (topo(0, gpus=4, between=lambda a, b: 6 - (a + b == 1)), "uneven", "nvlink --status"),
    (topo([18, 18, 0, 0]), "uneven", "nvlink --status"),
]
TABLE = table(hosts=2)


@pytest.mark.parametrize("name", SOUND)
def test_sound_output_shows_no_fault_and_holds_nothing_up(analyze, name):
    (finding,) = analyze(SOUND[name]).findings
    assert finding.message.startswith("The file shows no fault")
    assert analyze(TABLE + SOUND[name]).verdict == "Passed"
    assert judged(dict.fromkeys(range(2), SOUND[name]), "perNode").verdict == "Passed"


@pytest.mark.parametrize(("text", "said", "advice"), TROUBLED, ids=range(len(TROUBLED)))
def test_trouble_never_passes_and_blames_no_tray(analyze, text, said, advice):
    labelled = status.pdsh(tray_00=SOUND["ibv_devinfo"], tray_01=text)
    from_command = judged({0: SOUND["ibv_devinfo"], 1: text}, "perNode")
    groups = [analyze(text), analyze(text + TABLE), analyze(TABLE + labelled), from_command]
    for group, host in zip(groups, ["", "", "tray-01", "n1"], strict=True):
        (finding,) = group.findings
        assert (group.verdict, finding.suspects) == ("Inconclusive", [])
        assert said in finding.message
        assert host in finding.message
        assert advice in finding.next_step


@pytest.mark.parametrize(
    "text",
    [
        ibstat(UP, POLLING),
        ibstatus(UP, POLLING),
        devinfo(UP, POLLING),
        mlxlink(BAD_SIGNAL),
        f"{'State':35}: Polling",
        perftest(results=BW + COMPLETION.format(12)),
        topo([18, 18, 0, 18]),
    ],
    ids=range(7),
)
def test_trouble_behind_an_unknown_prefix_never_passes(analyze, text):
    unknown = "".join(f"%% odd ~ {line}\n" for line in text.splitlines())
    assert analyze(TABLE + unknown).verdict == "Inconclusive"


def test_no_link_on_any_gpu_is_a_set_up_mistake_with_mig_too(analyze):
    assert outline(analyze(a100s(2) + links_off(*range(4)))) == ["SetupError group"]


def test_a_host_with_mig_on_every_gpu_is_not_blamed_beside_another(analyze):
    text = status.pdsh(n0=a100s() + links_off(), n1=SOUND["MIG on every GPU"])
    assert outline(analyze(text)) == ["NotTested group"]


@pytest.mark.parametrize("links", [0, 8], ids=["in MIG mode", "its peer in a mesh"])
def test_an_a100_that_dcgm_counts_short_is_not_blamed_beside_mig(analyze, links):
    (finding,) = analyze(MIG_TABLE + dcgm_counts(links, of=12)).findings
    assert (finding.kind, finding.suspects) == ("NotTested", [])
    assert "whether MIG is the reason" in finding.message


def test_tasks_that_print_one_mig_host_blame_nothing(analyze):
    text = listing(*["A100"] * 8) + MIG_DEVICE + topo([12] * 7 + [0])
    lines = (f"{task}: {line}\n" for task in range(2) for line in text.splitlines())
    assert analyze("".join(lines)).verdict == "Inconclusive"


def test_each_hosts_port_is_named(analyze):
    text = status.pdsh(alder=ibstat(UP, POLLING), birch=ibstat(POLLING, UP))
    (finding,) = analyze(text).findings
    assert "On alder, mlx5_1" in finding.log_excerpt
    assert "On birch, mlx5_0" in finding.log_excerpt


def test_the_prompt_names_the_host(analyze):
    assert "juniper-5" in analyze(sample("ibstat-port-down.txt")).findings[0].message
    assert "mlx5_2 on olive-14" in analyze(sample("mlxlink-bad-signal.txt")).findings[0].message


def test_a_port_that_is_down_excuses_no_slow_table(analyze):
    assert kinds(analyze(table(SLOW) + ibstat(UP, POLLING))) == ["LowBandwidth", "NotTested"]


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("perftest", "RDMA_Write BW Test of mlx5_1 on this host gave 24050.93 MB/sec at 8388608"),
        ("sweep", "390.93 Gb/sec at 65536 bytes"),
        ("latency", "1.25 usec at 2 bytes"),
    ],
)
def test_perftests_figure_is_a_note(analyze, name, said):
    (note,) = analyze(SOUND[name]).notes
    assert said in note


def short(gpu, links, full=18, gpus=8):
    return topo([links if each == gpu else full for each in range(gpus)])


@pytest.mark.parametrize(
    "text",
    [
        short(2, 0),
        short(2, 12),
        short(2, 17, gpus=4),
        short(2, 10, full=12),
        short(2, 0, full=8),
        short(2, 0, full=6, gpus=16),
        short(2, 0).replace("\x1b", "").expandtabs(),
        short(2, 0).partition("\n")[2],
        head(short(2, 12), 3),
        short(2, 0) + topo(0) + P2P,
        a100s(3) + links_off(2, 3),
        status.query({2: MIG_ON}) + links_off(2, model="NVIDIA GB200", links=18),
        listing(*["Tesla V100-SXM3-32GB"] * 16) + short(2, 0, full=6, gpus=16),
        short(2, 0, gpus=5) + listing(*["H100"] * 5),
        listing(*["H100"] * 3) + MIG_DEVICE + dcgm_counts(0),
        dcgm_counts(16) + topo(18),
        MIG_TABLE + dcgm_counts(0),
        listing(*["H100"] * 4) + MIG_TABLE + dcgm_names(range(12)),
        MIG_TABLE + dcgm_counts(11, of=12),
        MIG_TABLE + dcgm_names(range(18)),
        a100s(3) + dcgm_names(range(12)),
        short(2, 16, gpus=4) + status.nvlink({(2, 4): "<inactive>", (2, 5): "<inactive>"}),
    ],
    ids=range(22),
)
def test_a_gpu_with_fewer_links_than_its_peers_is_named(analyze, text):
    assert outline(analyze(status.pdsh(n0=topo(18), n1=text))) == ["LinkDown gpu n1 GPU 2"]
    assert outline(judged({0: topo(18), 1: text}, "perNode")) == ["LinkDown gpu n1 GPU 2"]


@pytest.mark.parametrize("text", [topo(16, gpus=4), short(2, 0, gpus=4), short(2, 16, gpus=4)])
def test_what_trays_share_blames_none_of_them(analyze, text):
    trays = {f"n{tray}": text if tray < 4 else topo(18, gpus=4) for tray in range(18)}
    (finding,) = analyze(status.pdsh(**trays)).findings
    assert (finding.kind, finding.suspects) == ("LinkDown", [])
    assert finding.next_step.startswith("Pull no compute tray")


@pytest.mark.parametrize(
    ("behind", "own"), [(18, [16, 16, 10, 16]), (8, [16, 16, 15, 16]), (8, [18, 18, 17, 18])]
)
def test_a_gpu_that_is_short_of_another_count_is_named_beside_them(analyze, behind, own):
    trays = {f"n{tray}": topo(16 if tray < behind else 18, gpus=4) for tray in range(18)}
    group = analyze(status.pdsh(**trays | {"n12": topo(own)}))
    assert sorted(outline(group)) == ["LinkDown gpu n12 GPU 2", "LinkDown group"]


@pytest.mark.parametrize(
    ("counts", "named"),
    [
        ([[16] * 4] * 2, []),
        ([[16, 16, 18, 18]] * 2, []),
        ([[17] * 4] * 16 + [[18, 17, 18, 18]] * 2, []),
        ([[18, 16, 16, 18]] * 4 + [[18, 16, 18, 18]] * 2, []),
        ([[15] * 4] * 2 + [[16] * 4] * 16, []),
        ([[16, 16, 10, 16], [16] * 4, [16] * 4], ["LinkDown gpu n0 GPU 2"]),
    ],
)
def test_counts_are_shared_as_numbered_links_would_be(analyze, counts, named):
    counts = counts + [[18] * 4] * (18 - len(counts))
    group = analyze(status.pdsh(**{f"n{tray}": topo(each) for tray, each in enumerate(counts)}))
    assert set(outline(group)) == {*named, "LinkDown group"}


@pytest.mark.parametrize("links", [10, 14])
def test_all_gpus_short_alike_is_the_switch_side(analyze, links):
    (finding,) = analyze(status.pdsh(n1=topo(links))).findings
    assert (list(map(str, finding.suspects)), bool(finding.switch_side)) == (["n1"], True)
    assert "baseboard" in finding.next_step


@pytest.mark.parametrize(("links", "kind"), [(0, "SetupError"), (12, "LinkDown")])
def test_a_matrix_is_held_to_the_model_that_the_file_names(analyze, links, kind):
    h100 = table(hosts=1, gpus=8, host="n1", model="NVIDIA H100 80GB HBM3")
    names = status.nvlink(model="NVIDIA H100 80GB HBM3", gpus=range(8), links=0)
    assert kinds(analyze(h100 + status.pdsh(n1=names + topo(links)))) == [kind]


def test_hosts_of_two_models_are_not_compared(analyze):
    assert kinds(analyze(status.pdsh(n0=topo(12), n1=topo(18)))) == ["NotTested"]


def test_the_matrix_of_peer_access_is_not_read(analyze):
    with pytest.raises(InputError):
        analyze(P2P)


@pytest.mark.parametrize(
    ("command", "text", "expected"),
    [
        ("nvidia-smi topo -m", short(2, 0), ["LinkDown gpu n1 GPU 2"]),
        ("nvidia-smi topo -m", topo(18), []),
        ("ibstat", ibstat(UP, POLLING), ["NotTested group"]),
        (AMBER, mlxlink(BAD_SIGNAL), ["NotTested group"]),
        (AMBER, mlxlink({"State": "Polling"}), []),  # It reads spare ports too.
    ],
    ids=range(5),
)
def test_sections_of_a_bug_report(analyze, command, text, expected):
    rule = "_" * 44
    report = (
        f"Start of NVIDIA bug report log file.\nuname: Linux n1 6.8.0\n{rule}\n\n"
        f"/usr/bin/{command}\n\n{text}{rule}\n\nEnd of NVIDIA bug report log file.\n"
    )
    assert outline(analyze(table(hosts=2, host="n{}") + report)) == expected
