"""The fleet view: which racks can take jobs, and which parts to pull."""

from collections.abc import Iterator

from grafana_foundation_sdk.builders import dashboard, stat, table, timeseries

from commval_operator.metrics import table as metrics
from commval_operator.metrics.table import Metric
from commval_operator.model.history import VERSIONED
from commval_operator.policy.health.outages import Outcome
from monitoring import panels, queries
from monitoring.panels import Column, coloured, steps
from monitoring.queries import State, series

WHERE = 'namespace=~"$namespace"'
_MEANINGS = {
    State.FAILED: "Racks with a standing failure.",
    State.INCONCLUSIVE: "Racks whose newest run could not test them.",
    State.PASSED: "Racks whose newest run passed, with no failure standing.",
}
_MARGIN = steps("red", (1, "green"))


def build() -> dashboard.Dashboard:
    board = panels.board("commval / Fleet", "commval-fleet", since="7d")
    board.with_variable(panels.label_variable("namespace").multi(True).include_all(True))
    for state, meaning in _MEANINGS.items():
        count = panels.figure(f"Racks {state.name.lower()}", meaning, _count(state))
        board.with_panel(count.thresholds(steps("text", (1, panels.COLOURS[state]))).span(4))
    last_passes = f"max by (node) ({series(metrics.NODE_LAST_PASS, WHERE)})"
    (
        board.with_panel(
            panels.figure(
                "Lowest bandwidth",
                "Across the fleet, as a share of its threshold. Under 100% fails.",
                f"min({queries.against_threshold(WHERE)})",
            )
            .unit("percentunit")
            .no_value("not judged")
            .thresholds(_MARGIN)
            .span(4)
        )
        .with_panel(
            panels.figure(
                "Longest without a pass",
                "Of the trays that have ever been fit. Only a pass that makes a tray fit counts.",
                f"time() - min({last_passes})",
            )
            .unit("s")
            .span(4)
        )
        .with_panel(
            panels.figure(
                "Operator last active",
                "Time since the operator last read the cluster.",
                f"time() - min({metrics.LAST_RECONCILE.name})",
            )
            .unit("s")
            .no_value("down")
            .thresholds(steps("green", (300, "red")))
            .span(4)
        )
        .with_panel(panels.link_to_racks(_racks()).height(14))
        .with_panel(panels.link_to_racks(panels.failure_listing("Suspects", WHERE)).height(14))
        .with_panel(_unvalidated())
        .with_panel(_repeats())
        .with_panel(_verdicts_over_time())
        .with_panel(
            panels.graph(
                "Racks nearest their threshold",
                "The ten lowest bandwidths, each as a share of its threshold.",
                "percentunit",
                {"{{group}}": f"bottomk(10, {queries.against_threshold(WHERE)})"},
            )
        )
    )
    for panel in (*_week_figures(), _week_failures(), _versions()):
        board.with_panel(panel)
    return board


def _count(state: State) -> str:
    # Not `or vector(0)`: with no data at all, "0 racks failed" would be a false comfort.
    return f"sum({queries.state(WHERE)} == bool {state.value})"


def _racks() -> table.Panel:
    return panels.listing(
        "Racks",
        "Worst first. Bandwidth is empty where nothing could judge it.",
        ["group", "namespace"],
        [
            Column("Verdict", queries.state(WHERE), coloured(mappings=panels.VERDICTS)),
            Column("Since last validation", queries.since_validation(WHERE), {"unit": "s"}),
            Column(
                "Lowest bandwidth / threshold",
                queries.against_threshold(WHERE),
                coloured(unit="percentunit", thresholds=_MARGIN.build()),
            ),
        ],
    ).sort_by([panels.sorted_by("Verdict", descending=True)])


def _unvalidated() -> table.Panel:
    """A node belongs to no namespace, so these two show the whole cluster."""
    states = series(metrics.NODE_STATE, 'state=~"held|stale|never-tested"')
    return panels.listing(
        "Held and untested trays",
        "Held by a gate or by hand, changed since their last pass (stale), or never yet fit. "
        "For what each needs, run `commval status NODE`.",
        ["group", "node", "state"],
        [Column("Now", f"max by (group, node, state) ({states})", {"custom.hidden": True})],
    ).no_value("-")


def _repeats() -> table.Panel:
    failures = f"max by (group, node, gpu, serial) ({metrics.GPU_FAILURES.name})"
    return (
        panels.listing(
            "GPUs that have failed repeatedly",
            "Where each is now, and its failures in any tray, up to five. Runs that show one "
            "fault count once. For its past, run `commval history --serial SERIAL`.",
            ["group", "node", "gpu", "serial"],
            [Column("Failures", f"{failures} > 1")],
        )
        .no_value("-")
        .sort_by([panels.sorted_by("Failures", descending=True)])
    )


def _of_all_operators(metric: Metric, *labels: str, where: str = "") -> str:
    """An operator's old and new pod may both be scraped for a while."""
    own = f"max by ({', '.join(['namespace', *labels])}) ({series(metric, where)})"
    return f"sum by ({', '.join(labels)}) ({own})"


def _week_figures() -> Iterator[stat.Panel]:
    """As `commval history --summary` shows them, whatever the time range and the namespace."""
    for state in ("held", "quarantined"):
        seconds = _of_all_operators(metrics.WEEK_OUT_OF_SERVICE, where=f'state="{state}"')
        meaning = f"The time that trays were {state} in the last 7 days, times their GPUs."
        yield panels.figure(f"GPU-hours {state}, 7 days", meaning, f"{seconds} / 3600").span(5)
    for statistic in ("median", "longest"):
        repair = series(metrics.WEEK_REPAIR, f'statistic="{statistic}"')
        meaning = "From a failure's first showing to the pass that cleared it. Waived and open "
        meaning += "ones do not count. Of several operators, the highest."
        figure = panels.figure(f"{statistic.title()} repair, 7 days", meaning, f"max({repair})")
        yield figure.unit("s").no_value("none").span(5)
    yield panels.figure(
        "Trays with a shorter history",
        "Their records no longer reach back 7 days, so these figures may be too low.",
        _of_all_operators(metrics.WEEK_INCOMPLETE),
    ).span(4)


def _week_failures() -> table.Panel:
    def count(where: str = "") -> str:
        return _of_all_operators(metrics.WEEK_FAILURES, "kind", "outcome", where=where)

    columns = {"Failures": count()} | {e.title(): count(f'outcome="{e}"') for e in Outcome}
    return panels.listing(
        "Failures by kind, 7 days",
        "Those that stood at any time. A rack's shared failure counts once, as does one that "
        "shows every night. A departed one stands against a node that has left the cluster.",
        ["kind"],
        [Column(heading, f"sum by (kind) ({query})") for heading, query in columns.items()],
    ).no_value("-")


def _versions() -> table.Panel:
    labels = metrics.NODES_BY_VERSION.labels
    trays = f"max by ({', '.join(labels)}) ({metrics.NODES_BY_VERSION.name})"
    return panels.listing(
        "Versions",
        "As last seen. For the odd ones out in a rack, run `commval status --rack RACK`.",
        list(VERSIONED),
        [Column("Trays", f"sum by ({', '.join(VERSIONED)}) ({trays})")],
    ).no_value("-")


def _verdicts_over_time() -> timeseries.Panel:
    lines = {state.name.title(): _count(state) for state in State}
    graph = panels.graph("Racks by verdict", "How many racks had each verdict.", "none", lines)
    for state, colour in panels.COLOURS.items():
        fixed = {"color": {"mode": "fixed", "fixedColor": colour}}
        graph.override_by_name(state.name.title(), panels.properties(fixed))
    return graph.min(0).decimals(0)
