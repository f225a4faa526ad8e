"""The rack view: one rack's trays, and its speed over time."""

from grafana_foundation_sdk.builders import dashboard, statetimeline, table, timeseries

from commval_operator.metrics import table as metrics
from commval_operator.metrics.table import Metric
from monitoring import panels, queries
from monitoring.panels import Column, coloured
from monitoring.queries import series

_NAMESPACE = 'namespace="$namespace"'
WHERE = f'{_NAMESPACE}, group="$group"'
_CASE = "workload, collective, size_bytes"
_CASE_LEGEND = "{{workload}} {{collective}} {{size_bytes}} B"


def build() -> dashboard.Dashboard:
    return (
        panels.board("commval / Rack", panels.RACK_UID, since="30d")
        .with_variable(panels.label_variable("namespace"))
        .with_variable(panels.label_variable("group", _NAMESPACE))
        .with_panel(
            panels.figure(
                "Verdict", "A standing failure, or else the newest result.", queries.state(WHERE)
            )
            .mappings(panels.VERDICTS)
            .span(8)
        )
        .with_panel(
            panels.figure(
                "Since last validation", "Whatever its verdict.", queries.since_validation(WHERE)
            )
            .unit("s")
            .span(8)
        )
        .with_panel(
            panels.figure(
                "Trays in the newest run",
                "Trays whose pair bandwidth it measured. An onlyIdle run leaves busy ones out.",
                f"count({_newest(metrics.NODE_BANDWIDTH, 'node')})",
            ).span(8)
        )
        .with_panel(_trays().height(12))
        .with_panel(panels.failure_listing("Standing failures", WHERE).height(12))
        .with_panel(
            panels.graph(
                "Tray bandwidth",
                metrics.NODE_BANDWIDTH.help,
                "Bps",
                {"{{node}}": _newest(metrics.NODE_BANDWIDTH, "node")},
            )
        )
        .with_panel(_bus_bandwidth())
        .with_panel(
            panels.graph(
                "Latency",
                metrics.LATENCY.help,
                "s",
                {_CASE_LEGEND: _newest(metrics.LATENCY, _CASE)},
            )
        )
        .with_panel(_workloads())
        .with_panel(_nic_bandwidth())
    )


def _newest(metric: Metric, labels: str) -> str:
    """One line for each set of labels, across validations and operator restarts."""
    return f"min by ({labels}) {queries.newest(series(metric, WHERE), WHERE)}"


def _trays() -> table.Panel:
    passed = f"min by (node) ({series(metrics.NODE_PASSED, WHERE)})"
    results = panels.value_names({1: ("Fit", "green"), 0: ("Failed", "red")})
    age = f"time() - max by (node) ({series(metrics.NODE_LAST_PASS, WHERE)})"
    return panels.listing(
        "Trays",
        "Whether each tray is fit or has a standing failure, and its slowest GPU in the newest "
        "run. State is empty for one that is held, stale or never tested.",
        ["node"],
        [
            Column("State", passed, coloured(mappings=results)),
            Column("Since last pass", age, {"unit": "s"}),
            Column("Bandwidth", _newest(metrics.NODE_BANDWIDTH, "node"), {"unit": "Bps"}),
        ],
    ).sort_by([panels.sorted_by("State", descending=False)])


def _bus_bandwidth() -> timeseries.Panel:
    lines = {
        _CASE_LEGEND: _newest(metrics.BUS_BANDWIDTH, _CASE),
        f"{_CASE_LEGEND} threshold": _newest(metrics.BANDWIDTH_THRESHOLD, _CASE),
    }
    dashed = panels.properties({"custom.lineStyle": {"fill": "dash", "dash": [10, 10]}})
    description = "At the headline sizes. Dashed lines are the least that passes."
    return panels.graph("Bus bandwidth", description, "Bps", lines).override_by_query("B", dashed)


def _nic_bandwidth() -> timeseries.Panel:
    """From whichever validation measured them, as most leave the NICs out."""
    speeds = f"min by (node, nic) {queries.shown(metrics.NIC_BANDWIDTH, WHERE)}"
    description = metrics.NIC_BANDWIDTH.help
    return panels.graph("NIC bandwidth", description, "Bps", {"{{node}} {{nic}}": speeds})


def _workloads() -> statetimeline.Panel:
    passed = _newest(metrics.WORKLOAD_PASSED, "workload")
    return (
        statetimeline.Panel()
        .title("Workloads")
        .description("Not passed is Failed or Inconclusive; the report says which.")
        .datasource(panels.DATASOURCE)
        .with_target(panels.query(passed, "{{workload}}").range())
        .mappings(panels.value_names({1: ("Passed", "green"), 0: ("Not passed", "orange")}))
        .span(12)
        .height(9)
    )
