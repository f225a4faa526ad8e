"""Output as nccl-tests and nvbandwidth print it, for hardware and versions that we lack."""

import json
import statistics
from pathlib import Path

SAMPLES = Path(__file__).parent / "samples"
MIB, GIB = 1 << 20, 1 << 30
HEALTHY = {512 * MIB: 590.0, GIB: 684.0, 8 * GIB: 838.0}
SLOW = {size: gbps * 0.6 for size, gbps in HEALTHY.items()}
# program: redop, root, bus factor
PROGRAMS = {
    "all_reduce": ("sum", -1, lambda n: 2 * (n - 1) / n),
    "all_gather": ("none", -1, lambda n: (n - 1) / n),
    "reduce_scatter": ("sum", -1, lambda n: (n - 1) / n),
    "alltoall": ("none", -1, lambda n: (n - 1) / n),
    "broadcast": ("none", 0, lambda n: 1),
    "sendrecv": ("sum", -1, lambda n: 1),
    "reduce": ("sum", 0, lambda n: 1),
    "gather": ("none", 0, lambda n: (n - 1) / n),
    "scatter": ("none", 0, lambda n: (n - 1) / n),
}


def sample(name):
    (path,) = SAMPLES.glob(f"*/{name}")
    return path.read_text()


def cases(group):
    return [case for workload in group.workloads for case in workload.measurements]


def speeds(group):
    return [(case.size_bytes, case.bus_bandwidth_gbps) for case in cases(group)]


def kinds(group):
    return [finding.kind for finding in group.findings]


def table(
    figures=HEALTHY,
    *,
    program="all_reduce",
    named=True,
    old=False,
    hosts=18,
    host="tray-{:02}",
    gpus=4,
    model="NVIDIA GB200",
    one_process=False,
    dtype="float",
    wrong=(0, 0),
    cputime=False,
    timestamps=False,
    per_iteration=False,
    log=(),
):
    """`wrong` is the last row's count, out of place and in place; None is `-c 0`."""
    redop, root, factor = PROGRAMS[program]
    lines = [f"# Collective test starting: {program}_perf"] if named and not old else []
    lines += ["# nThread 1 nGpus 1 minBytes 8 maxBytes 8 step: 2(factor) iters: 20", "#"]
    lines.append("# Using devices")
    for rank in range(hosts * gpus):
        name, gpu = host.format(rank // gpus), rank % gpus
        where = f"Pid {4000 + rank * (not one_process):6} on {name:>10} device {gpu:2}"
        group, bus = ("", f"0x{gpu:02x}") if old else (" Group  0", f"000{gpu}:01:00")
        lines.append(f"#  Rank {rank:2}{group} {where} [{bus}] {model}")
    labels = {"redop": redop, "root": root}
    if old:
        labels = {key: value for key, value in labels.items() if value not in ("none", -1)}
    half = f"{'cputime' if cputime else 'time':>9}   algbw   busbw  {'error' if old else '#wrong'}"
    half += "    i_min    i_max    i_p99    i_cv%" * per_iteration
    heading = "".join(f"{label:>8}" for label in labels) + 2 * half + " timestamp" * timestamps
    lines += [*log, "#", f"#       size         count      type{heading}"]
    lines.append("#        (B)    (elements)                (us)  (GB/s)  (GB/s)")
    for size, bus in figures.items():
        algorithm = bus / (factor(hosts * gpus) or 1)
        row = f"{size:12}  {size // 4:12}  {dtype:>8}" + "".join(f"{v:>8}" for v in labels.values())
        for in_place in (False, True):
            check = "N/A" if wrong is None else wrong[in_place] * (size == max(figures))
            if in_place and program in ("alltoall", "sendrecv"):
                check = "N/A"
            elif old and check != "N/A":
                check = "1e+00" if check else "2e-07"
            shown = bus if hosts * gpus > 1 else 0
            row += f"  {size / algorithm / 1000:7.1f}  {algorithm:6.2f}  {shown:6.2f}  {check:>6}"
            row += "    11.50    13.25    13.25     2.10" * per_iteration
        lines.append(row + "  2026-01-15 02:00:01" * timestamps)
    errors = sum(map(bool, wrong or ()))
    lines.append(f"# Out of bounds values : {errors} {'FAILED' if errors else 'OK'}")
    return "\n".join([*lines, "# Avg bus bandwidth    : 1.5 ", "#", ""])


def table_json(**changes):
    return json.dumps(json.loads(sample("nccl-tests-alltoall.json")) | changes)


def pair_cells(ranks=8, slow=lambda row, column: False):
    return [
        [None if row == col else 560.0 if slow(row, col) else 800.0 for col in range(ranks)]
        for row in range(ranks)
    ]


def copies(*tests, ranks=8, version="v0.8", one_host=False, model="NVIDIA GB200"):
    """`tests` are (name, cells), or (name, cells, title)."""
    lines = [f"nvbandwidth Version: {version}", "", "Driver Version: 580.95.05", ""]
    if one_host:
        lines += ["hgx-1"] if version == "v0.8" else []
        lines += [f"Device {rank}: {model} (00000000:0{rank}:00)" for rank in range(ranks)]
    else:
        lines += [
            f"Process {rank:2} (tray-{rank // 4:02}): device {rank % 4}: {model} "
            f"({8 + rank % 4:08x}:01:00)"
            for rank in range(ranks)
        ]
    for name, cells, *title in tests:
        lines += ["", f"Running {name}."]
        both = "bidirectional" in name and version >= "v0.6"
        for part, times in (("Read1", 1), ("Read2", 1), ("Total", 2)) if both else (("", 1),):
            lines += title or [f"memcpy CE GPU(row) -> GPU(column) {part} bandwidth (GB/s)"]
            lines.append("  " + "".join(f"{column:10}" for column in range(len(cells[0]))))
            for number, row in enumerate(cells):
                shown = ("N/A" if cell is None else f"{cell * times:.2f}" for cell in row)
                lines.append(f"{number:2}" + "".join(f"{cell:>10}" for cell in shown))
            lines += ["", f"SUM {name}{part and '_' + part.lower()} 12345.67", ""]
    return "\n".join(lines)


def copies_json(*tests, listed=8, **more):
    document = {
        "GPU Device list": [
            f"{n}: NVIDIA GB200 (00000008:0{n}:00): (hgx-1)" for n in range(listed)
        ],
        "testcases": [
            {
                "bandwidth_description": title[0] if title else "memcpy CE bandwidth (GB/s)",
                "bandwidth_matrix": [["N/A" if c is None else f"{c:g}" for c in r] for r in cells],
                "name": name,
                "status": "Passed",
            }
            for name, cells, *title in tests
        ],
        "version": "v0.8",
    }
    return json.dumps({"nvbandwidth": document | more}, indent="\t", separators=(",", " : "))


def loom(*tests, ranks=8, version="1.3.0", unit="GB/s", host="tray-{:02}", rack=lambda rank: 7):
    """nvloom's output. `tests` are (name, cells)."""
    old, scale = version == "1.0", {"MB/s": 1000}.get(unit, 1)
    lines = [] if old else [f"nvloom_cli {version}", "Driver version: 580.95.05"]
    lines.append("Allocation strategy: reuse")
    if not old:
        lines.append(f"Buffer size: {'1024 MiB' if version < '2' else f'{GIB} bytes'}")
    lines += [
        f"Process {rank:2} ({host.format(rank // 4)}): device {rank % 4}: NVIDIA GB200 "
        f"(0000000{rank % 4}:01:00); rackGuid: {rack(rank)}"
        for rank in range(ranks)
    ]
    for name, cells in tests:
        lines += ["", f"Running {name}", "\t" + "".join(f"{n}\t" for n in range(len(cells[0])))]
        for number, row in enumerate(cells):
            shown = ("N/A" if cell is None else f"{cell * scale:.2f}" for cell in row)
            lines.append(f"{number}\t" + "".join(f"{cell}\t" for cell in shown))
        figures = [cell * scale for row in cells for cell in row if cell]
        summary = {"Min": min, "Avg": statistics.mean, "Max": max, "Total": sum}
        for word, of in summary.items():
            figure = f"{name.partition('_iter')[0]} {of(figures):.2f}"
            lines.append(f"{word}BW {figure}" if old else f"{word} {figure} {unit}")
        lines += ["", f"ExecutionTime {name} 3.4 s", f"Done {name}"]
    return "\n".join([*lines, ""])


def suspects(group):
    return [str(suspect) for finding in group.findings for suspect in finding.suspects]
