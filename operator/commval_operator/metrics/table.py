"""Every metric that the operator exports. The reference page is generated from this table."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Metric:
    name: str
    labels: tuple[str, ...]
    help: str
    type: Literal["gauge", "counter"] = "gauge"


# `validation` is the name of the schedule or gate that a run is for, so that series stay stable.
_RESULT = ("namespace", "validation", "group", "backend")
_CASE = (*_RESULT, "workload", "collective", "size_bytes")
_RECORD = ("namespace", "group", "backend", "node")

GROUP_VERDICT = Metric(
    "commval_group_verdict",
    (*_RESULT, "verdict"),
    "1 for the group's latest verdict (Passed, Failed or Inconclusive), 0 for the other two.",
)
GROUP_REHEARSAL = Metric(
    "commval_group_rehearsal",
    _RESULT,
    "1 if the latest result is from a cpu run or a drill, and so must raise no alert.",
)
GROUP_INFO = Metric(
    "commval_group_info",
    (*_RESULT, "report", "kind", "ranks"),
    "Always 1. `commval report REPORT` shows the latest result; kind is its first finding's.",
)
WORKLOAD_PASSED = Metric(
    "commval_workload_passed", (*_RESULT, "workload"), "1 if the workload passed, else 0."
)
BUS_BANDWIDTH = Metric(
    "commval_bus_bandwidth_bytes_per_second",
    _CASE,
    "Bus bandwidth at a headline size. Of cases that share these labels, the nearest to its "
    "threshold, or else the slowest.",
)
BANDWIDTH_THRESHOLD = Metric(
    "commval_bandwidth_threshold_bytes_per_second",
    _CASE,
    "The least bus bandwidth that passes. Absent where only time was judged, or nothing.",
)
LATENCY = Metric("commval_latency_seconds", _CASE, "The time of one call at a headline size.")
NODE_BANDWIDTH = Metric(
    "commval_node_bandwidth_bytes_per_second",
    (*_RESULT, "node"),
    "The median pair bandwidth of the node's slowest GPU, sending or receiving.",
)
NIC_BANDWIDTH = Metric(
    "commval_nic_bandwidth_bytes_per_second",
    (*_RESULT, "node", "nic"),
    "A NIC's best transfer in network-bandwidth, in its slower direction.",
)
LAST_COMPLETION = Metric(
    "commval_last_completion_timestamp_seconds", _RESULT, "When the group was last judged."
)
READING_VERDICT = Metric(
    "commval_reading_verdict",
    ("namespace", "validation", "group", "verdict"),
    "1 for the verdict of the group's latest passive reading, which has none of the series above.",
)

NODE_PASSED = Metric(
    "commval_node_passed",
    _RECORD,
    "1 while the node is fit, 0 while a failure stands, and absent in its other states.",
)
NODE_LAST_PASS = Metric(
    "commval_node_last_pass_timestamp_seconds",
    _RECORD,
    "When the node last passed a run that made it fit. Absent if it never has.",
)
SUSPECT = Metric(
    "commval_suspect",
    (*_RECORD, "gpu", "nic", "kind"),
    "1 for each part that a standing failure names. gpu is empty for a whole node, and nic "
    "unless the fault is that GPU's NIC's.",
)
FAILURE_INFO = Metric(
    "commval_failure_info",
    (*_RECORD, "gpu", "nic", "kind", "scope", "report"),
    "1 for each standing failure; node is empty if it names no part. "
    "`commval report REPORT -n NAMESPACE` shows it.",
)

_GATED = ("namespace", "gate", "group", "node")

NODE_STATE = Metric(
    "commval_node_state",
    ("group", "node", "state"),
    "1 for each GPU node's state: fit, failed, held, never-tested, or stale if it has changed "
    "since its last pass.",
)
GPU_FAILURES = Metric(
    "commval_gpu_failures",
    ("group", "node", "gpu", "serial"),
    "A fitted GPU's last 5 failures at most, in any node. Runs that show one fault count once.",
)
NODES_BY_VERSION = Metric(
    "commval_nodes_by_version",
    ("group", "driver", "vbios", "nccl"),
    "How many of the rack's nodes have these versions, as last seen. An unknown one is empty.",
)
LINK_ERRORS_GROWING = Metric(
    "commval_link_errors_growing_readings",
    ("group", "node", "gpu", "link"),
    "In how many of its last 6 scheduled passive readings the link's errors have grown. Absent "
    "under 3. Of one node, only the 4 highest.",
)
GATE_WAIT = Metric(
    "commval_gate_waiting_since_timestamp_seconds",
    _GATED,
    "Since when the node has been waiting for the gate's pass.",
)
GATE_ATTEMPTS = Metric(
    "commval_gate_attempts", _GATED, "The gate's tries that have not released the node."
)
GATE_READY = Metric(
    "commval_gate_ready",
    ("namespace", "gate", "reason"),
    "1 if the gate can hold and test every node that waits, else 0.",
)

WEEK_FAILURES = Metric(
    "commval_week_failures",
    ("kind", "outcome"),
    "Failures that stood at any time in the week. outcome is open, repaired, waived or departed.",
)
WEEK_OUT_OF_SERVICE = Metric(
    "commval_week_out_of_service_gpu_seconds",
    ("state",),
    "The time that nodes were held, or quarantined, times their GPUs.",
)
WEEK_REPAIR = Metric(
    "commval_week_repair_seconds",
    ("statistic",),
    "The median and the longest time from a failure's first showing to the pass that cleared it. "
    "Absent if none was cleared.",
)
WEEK_INCOMPLETE = Metric(
    "commval_week_incomplete_nodes",
    (),
    "Nodes whose history no longer reaches back a week, so that these figures may be too low.",
)

VALIDATIONS = Metric("commval_validations", ("namespace", "phase"), "Validations by phase.")
BUILD_INFO = Metric("commval_operator_build_info", ("version",), "Always 1.")
LAST_RECONCILE = Metric(
    "commval_operator_last_reconcile_timestamp_seconds",
    (),
    "When the operator last read all its namespaces. Absent until it first has.",
)
RECONCILES = Metric("commval_operator_reconciles_total", (), "Passes of the loop.", "counter")
ERRORS = Metric("commval_operator_errors_total", (), "Reads and actions that failed.", "counter")
API_REQUESTS = Metric(
    "commval_operator_api_requests_total",
    ("method", "code"),
    "Requests to the API server, watches aside. code is 0 where no reply came.",
    "counter",
)

RESULT_METRICS = (
    GROUP_VERDICT,
    GROUP_REHEARSAL,
    GROUP_INFO,
    WORKLOAD_PASSED,
    BUS_BANDWIDTH,
    BANDWIDTH_THRESHOLD,
    LATENCY,
    NODE_BANDWIDTH,
    NIC_BANDWIDTH,
    LAST_COMPLETION,
    READING_VERDICT,
)
"""From the newest stored result of each validation and group. They go when it is deleted."""
RECORD_METRICS = (NODE_PASSED, NODE_LAST_PASS, SUSPECT, FAILURE_INFO)
"""From the lasting per-node record, which cpu runs and drills never enter."""
NODE_METRICS = (
    NODE_STATE,
    GPU_FAILURES,
    LINK_ERRORS_GROWING,
    NODES_BY_VERSION,
    GATE_WAIT,
    GATE_ATTEMPTS,
    GATE_READY,
)
"""From the nodes that are in the cluster, and from the gates."""
WEEK_METRICS = (WEEK_FAILURES, WEEK_OUT_OF_SERVICE, WEEK_REPAIR, WEEK_INCOMPLETE)
"""What `commval history --summary` shows."""
OPERATOR_METRICS = (VALIDATIONS, BUILD_INFO, LAST_RECONCILE, RECONCILES, ERRORS, API_REQUESTS)
METRICS = RESULT_METRICS + RECORD_METRICS + NODE_METRICS + WEEK_METRICS + OPERATOR_METRICS
