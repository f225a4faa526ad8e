"""Facts about a run. Nothing here is a verdict: the judge decides what they mean."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Self

from pydantic import model_validator

from commval.api.model import Model, WorkloadType
from commval.catalogue.plan import EVIDENCE_VERSION, Plan
from commval.evidence.network import RailSurvey


class GpuInfo(Model):
    """What a vendor asks for."""

    index: int
    name: str
    uuid: str | None = None
    pci_address: str | None = None
    serial: str | None = None
    vbios: str | None = None
    chassis_serial: str | None = None
    slot: int | None = None
    tray_index: int | None = None
    module_id: int | None = None
    """Its place on its board, which is not its index."""


class RankInfo(Model):
    rank: int
    node: str
    local_rank: int
    gpu: GpuInfo | None = None
    versions: dict[str, str] = {}
    """Keyed commval, torch, nccl, cuda, driver and mpi."""
    nccl_settings: dict[str, str] = {}
    """Allow-listed NCCL_* variables as the user set them."""
    drill: bool = False
    """Set on every rank if any has a drill, so that it says nothing about where."""


class LinkState(Model):
    link: int
    """Negative if only the count of the GPU's links is known, and not which are up."""
    active: bool
    rate_gbps: float | None = None
    """One way, as `nvidia-smi nvlink -s` shows it."""
    counters: dict[str, int] = {}
    """Error counters by name."""
    effective_ber: float | None = None
    """The rate of bit errors that are left after correction. 0 if there were none."""
    symbol_ber: float | None = None
    switch_address: str | None = None
    """The PCI address of the NVSwitch at its far end, where that is in the same machine."""


class XidEvent(Model):
    xid: int
    time: datetime | None = None


class LoggedXid(Model):
    """An Xid known apart from any NVML reading: a rank told of it before it died, or a log did."""

    xid: int
    rank: int | None = None
    node: str | None = None
    pci_address: str | None = None
    line: str | None = None
    """The kernel's words, which alone tell a fatal error from one to ignore."""
    link: int | None = None
    rule: str | None = None
    """Its row in xids.yaml, where the line was redacted after it had been read."""


class RecoveryAction(StrEnum):
    """What the driver wants done before a GPU is used again, in the order of NVML's numbers."""

    NONE = "none"
    RESET = "reset"
    REBOOT = "reboot"
    DRAIN_P2P = "drain-p2p"
    DRAIN_AND_RESET = "drain-and-reset"
    RECOVER_IMEX_DOMAIN = "recover-imex-domain"
    BUS_RESET = "bus-reset"
    SYSTEM_REBOOT = "system-reboot"


WITHOUT_RESET = (RecoveryAction.NONE, RecoveryAction.DRAIN_P2P, RecoveryAction.RECOVER_IMEX_DOMAIN)


class Conditions(Model):
    """How a GPU is, apart from its NVLinks. None means that it does not report it."""

    temperature_c: int | None = None
    power_w: int | None = None
    sm_clock_mhz: int | None = None
    max_sm_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    throttle_reasons: list[str] | None = None
    """Of power-cap, hw-slowdown, sw-thermal, hw-thermal and power-brake."""
    ecc_corrected: int | None = None
    """Since the driver was loaded, as is the next."""
    ecc_uncorrected: int | None = None
    remapped_rows: int | None = None
    remap_pending: bool | None = None
    """Of a row or, before Ampere, the retirement of a page."""
    remap_failed: bool | None = None
    repair_pending: bool | None = None
    """Whether a spare memory channel or TPC takes over at the next reset."""
    unrepairable_memory: bool | None = None
    """By the driver's flag of that name, or by its threshold for SRAM errors."""
    recovery_action: str | None = None
    """A RecoveryAction, or the driver's own number or words for one that is newer."""
    pcie_generation: int | None = None
    """An idle GPU lowers it."""
    pcie_max_generation: int | None = None
    pcie_width: int | None = None
    pcie_max_width: int | None = None
    c2c_gbps: float | None = None
    """One way, over the links to a Grace CPU that are up."""
    c2c_max_gbps: float | None = None


class GpuHealth(Model):
    """One NVML reading. None means that the GPU does not report it."""

    rank: int | None = None
    node: str | None = None
    gpu: GpuInfo | None = None
    """With `node`, which GPU it is where no rank ran on it. Its index is negative if unknown."""
    fabric_state: int | None = None
    fabric_status: int | None = None
    fabric_status_text: str | None = None
    """The status in words, as nvidia-smi shows it."""
    cluster_uuid: str | None = None
    clique_id: int | None = None
    health_mask: int | None = None
    health_summary: int | None = None
    links: list[LinkState] = []
    imex_channel: bool | None = None
    xids: list[XidEvent] = []
    conditions: Conditions | None = None
    error: str | None = None
    """Why NVML could not be read."""
    has_mig: bool | None = None
    uptime_seconds: int | None = None
    """Of its machine. Only a passive reading gives these two, as it waits for nothing."""
    time: datetime | None = None

    @property
    def domain(self) -> str | None:
        """Its NVLink domain. HGX machines register with a UUID of zeros, and have none."""
        return self.cluster_uuid if (self.cluster_uuid or "").strip("0-") else None


class Mismatch(Model):
    rank: int
    """Who saw the wrong data."""
    peer: int | None = None
    """Whose data it was, where known."""
    count: int
    first_offset: int | None = None
    expected: str | None = None
    actual: str | None = None
    stage: str | None = None


class PairSample(Model):
    source: int
    destination: int
    loaded_gbps: list[float] = []
    """Further measurements with all ranks copying."""
    alone_gbps: list[float] = []
    """Measurements with only this pair copying."""


class PairMatrix(Model):
    """Bandwidth in the direction that data flows, whichever end issued the copy."""

    gbps: list[list[float | None]] = []
    """[source][destination]; None where not measured. Empty for a summarised matrix."""
    loaded: bool = True
    """Whether all ranks copied at once."""
    rechecks: list[PairSample] | None = None
    """Slow cells measured again. None if nothing could be, as in an imported file."""
    samples: list[PairSample] = []
    """A survey of pairs measured alone, which is what published figures describe."""
    send_median_gbps: list[float] = []
    """Of a summarised matrix: each rank's median as a source."""
    receive_median_gbps: list[float] = []
    """Of a summarised matrix: each rank's median as a destination."""
    worst_cells: list[tuple[int, int, float]] = []
    """Of a summarised matrix: (source, destination, GB/s)."""
    noise_percent: float | None = None
    """Of a summarised matrix: the standard deviation of one cell."""
    within_node_ratio: float | None = None
    """Of a summarised matrix: how much faster than the rest a pair within a node is."""
    unmeasured_cells: int = 0
    """Of a summarised matrix: the pairs that have no figure."""


class GpuFigure(Model):
    """What one GPU did by itself."""

    rank: int
    gbps: float | None = None
    """The median of its copies to or from host memory."""
    tflops: float | None = None
    """Of its matrix products."""
    conditions: Conditions | None = None
    """While it did so."""


class CaseResult(Model):
    name: str
    """The planned case's name."""
    unsupported: str | None = None
    """Why it could not run here, such as no multicast or too little memory."""
    checked: bool = False
    """Whether every rank compared its results."""
    mismatches: list[Mismatch] = []
    size_bytes: int = 0
    """What really moved."""
    group_size: int | None = None
    """Set if a library could not cross nodes, and so ran in smaller groups than planned."""
    time_us: float | None = None
    """The median over iterations of the slowest rank."""
    spread_us: float | None = None
    """The interquartile range of the same."""
    rank_times_us: list[float] = []
    algorithm_bandwidth_gbps: float | None = None
    bus_bandwidth_gbps: float | None = None
    transports: list[str] = []
    """Paths really used: NCCL's words (P2P/MNNVL, NET/Socket), or fabric, posix, shm, gloo."""
    algorithm: str | None = None
    """The algorithm really used, such as RING or NVLS."""
    mnnvl_clique_size: int | None = None
    """From NCCL's log; 0 where it says that MNNVL is off."""
    nvls_available: bool | None = None
    """From NCCL's log: whether these GPUs offer multicast."""
    host_throttled: bool = False
    matrix: PairMatrix | None = None
    rails: RailSurvey | None = None
    gpus: list[GpuFigure] = []
    wrong_products: dict[int, int] = {}
    """By rank: how many of the matrix products that ran meanwhile were wrong."""
    log_excerpt: str | None = None


class FaultKind(StrEnum):
    SETUP = "setup"
    """Whoever reports it knows that the hardware is not the cause."""
    ERROR = "error"
    """An exception or error message; its signature decides what it means."""
    EXIT = "exit"
    """A rank died without a word."""
    STALL = "stall"
    """Live ranks stopped making progress."""
    DEADLINE = "deadline"
    """Time ran out while the ranks still made progress."""
    GAP = "gap"
    """An imported file leaves something untested, such as by being cut off."""
    WORKER_LOST = "worker-lost"
    """A pod or host went away. It explains the stalls and exits around it."""


class Fault(Model):
    kind: FaultKind
    message: str
    ranks: list[int] = []
    """Those that failed or fell behind, never those that waited. Empty if unknown or all."""
    nodes: list[str] = []
    """The nodes concerned, where ranks are not known."""
    case: str | None = None
    step: str | None = None
    transfer_began: bool = False
    """Whether the step was a transfer, and not set-up or a wait between hosts."""
    next_step: str | None = None
    log_excerpt: str | None = None
    time: datetime | None = None
    cause: str | None = None
    """The name of its known cause, or "" for none. If left out, the judge reads its text."""
    gpus: list[list[int]] = []
    """With `cause`: for each message, the GPUs of its node that it names."""
    xids: list[LoggedXid] = []
    """With `cause`: those that its text quotes."""


class Aspect(StrEnum):
    """Something that commval's own ranks always show, and another tool's output may not."""

    ATTENDANCE = "attendance"
    """Who should have taken part."""
    PATH = "path"
    """Which way the traffic took, and under which settings."""
    ALL_READINGS = "all-readings"
    """Every GPU's whole state, once it was ready and again at the end."""
    ALL_PAIRS = "all-pairs"
    """A matrix for every test of copies. There is one only where all pairs should be alike."""
    ONE_RACK = "one-rack"
    """That the hosts are one rack, as the plan takes them to be."""
    HOST_NAMES = "host-names"
    GPU_NUMBERS = "gpu-numbers"


NO_TOOL_SHOWS = (Aspect.ATTENDANCE, Aspect.PATH, Aspect.ALL_READINGS, Aspect.ALL_PAIRS)


class ToolOutput(Model):
    """What an importer made of one set of GPUs in a file, or in a command's output."""

    plan: Plan
    evidence: "Evidence"
    notes: list[str] = []

    @model_validator(mode="before")
    @classmethod
    def _from_0_2_0(cls, data: Any) -> Any:
        """A 0.2.0 image says in other fields what the evidence cannot show."""
        plan = data.get("plan") if isinstance(data, dict) else None
        if not (isinstance(plan, dict) and "fromCommand" in plan):
            return data
        data, plan = dict(data), dict(plan)
        del plan["fromCommand"]
        lacking = [] if data.pop("gpusNumbered", True) else [Aspect.GPU_NUMBERS]
        lacking += [Aspect.ONE_RACK] if plan.pop("cliqueAssumed", None) else []
        return data | {"plan": plan, "evidence": data["evidence"] | {"cannotShow": lacking}}


class CommandResult(Model):
    failure: str | None = None
    """How it ended, unless every process exited with 0."""
    log_excerpt: str | None = None
    output_cut: bool = False
    outputs: list[ToolOutput] = []
    status_of: list[str] = []
    """The nodes on which it printed a status report that an importer knows."""


class WorkloadEvidence(Model):
    """One run of some or all cases of a workload. Several may share an index."""

    index: int
    type: WorkloadType
    round: int = 0
    """Counts a burn-in's repeats."""
    heated: bool = False
    """Whether matrix products ran beside it."""
    cases: list[CaseResult] = []
    command: CommandResult | None = None
    faults: list[Fault] = []
    started_at: datetime | None = None
    ended_at: datetime | None = None


class IsolationTrial(Model):
    """A failing workload run again on some of the nodes."""

    round: int
    workload_index: int
    nodes: list[str]
    failed: bool | None = None
    """None if the trial itself could not run."""
    detail: str | None = None


class Evidence(Model):
    version: int = EVIDENCE_VERSION
    ranks: list[RankInfo] = []
    health_before: list[GpuHealth] = []
    health_after: list[GpuHealth] = []
    workloads: list[WorkloadEvidence] = []
    faults: list[Fault] = []
    """Those outside any workload."""
    xids: list[LoggedXid] = []
    cannot_show: list[Aspect] = []
    """Beyond what no other tool shows."""
    pods: list[str] = []
    """The hosts that are known to be pods, whose nodes the evidence does not name."""
    isolation: list[IsolationTrial] = []
    started_at: datetime | None = None
    ended_at: datetime | None = None
    complete: bool = False
    """Whether the run reached its own end. Evidence that is cut off never passes."""

    def merged(self, later: Self) -> Self:
        """Evidence travels in parts, so that a crash loses nothing that was already known."""
        return self.model_copy(
            update={
                "ranks": self.ranks or later.ranks,
                "health_before": self.health_before or later.health_before,
                "health_after": later.health_after or self.health_after,
                "workloads": self.workloads + later.workloads,
                "faults": self.faults + later.faults,
                "xids": self.xids + later.xids,
                "isolation": self.isolation + later.isolation,
                "started_at": self.started_at or later.started_at,
                "ended_at": later.ended_at or self.ended_at,
                "complete": self.complete or later.complete,
            }
        )
