"""The kinds of panel and variable that the dashboards are made of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from string import ascii_uppercase

from grafana_foundation_sdk.builders import common as options
from grafana_foundation_sdk.builders import dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from commval_operator.metrics import table as metrics
from monitoring import queries
from monitoring.queries import State

DATASOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")
RACK_UID = "commval-rack"
COLOURS = {State.PASSED: "green", State.INCONCLUSIVE: "orange", State.FAILED: "red"}
_HEADINGS = {"namespace": "Namespace", "group": "Rack", "node": "Tray", "gpu": "GPU", "nic": "NIC"}
_HEADINGS |= {"vbios": "VBIOS", "nccl": "NCCL"}


def value_names(names: Mapping[int, tuple[str, str]]) -> list[model.ValueMapping]:
    """Shows each value as a word, in a colour."""
    results = {
        str(value): model.ValueMappingResult(text=text, color=colour)
        for value, (text, colour) in names.items()
    }
    return [model.ValueMap(options=results)]


VERDICTS = value_names({state.value: (state.name.title(), COLOURS[state]) for state in State})


def steps(base: str, *limits: tuple[float, str]) -> dashboard.ThresholdsConfig:
    """The base colour, then another from each limit upwards."""
    rest = [model.Threshold(value=value, color=colour) for value, colour in limits]
    config = dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE)
    return config.steps([model.Threshold(color=base), *rest])


def board(title: str, uid: str, since: str) -> dashboard.Dashboard:
    real = model.VariableOption(selected=True, text="Hide", value="0")
    rehearsals = model.VariableOption(selected=False, text="Show", value="1")
    others = dashboard.DashboardLink("commval").type(model.DashboardLinkType.DASHBOARDS)
    return (
        dashboard.Dashboard(title)
        .uid(uid)
        .tags(["commval"])
        .time(f"now-{since}", "now")
        .refresh("5m")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others.tags(["commval"]))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data").type("prometheus"))
        .with_variable(
            dashboard.CustomVariable("rehearsals")
            .label("Rehearsals")
            .description("cpu runs and drills, which say nothing about the hardware.")
            .values("Hide : 0, Show : 1")
            .options([real, rehearsals])
            .current(real)
        )
    )


def label_variable(label: str, *where: str) -> dashboard.QueryVariable:
    """Offers the label's values, from results and from the record that outlasts them."""
    # A held or stale node has only its last pass, and one that never passed only its failure.
    sources = (metrics.LAST_COMPLETION, metrics.NODE_LAST_PASS, metrics.NODE_PASSED)
    names = f'__name__=~"{"|".join(metric.name for metric in sources)}"'
    return (
        dashboard.QueryVariable(label)
        .label(_heading(label))
        .datasource(DATASOURCE)
        .query(f"label_values({{{', '.join([names, *where])}}}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
    )


def query(expression: str, legend: str = "", position: int = 0) -> prometheus.Dataquery:
    reference = ascii_uppercase[position]
    return prometheus.Dataquery().ref_id(reference).expr(expression).legend_format(legend)


def figure(title: str, description: str, expression: str) -> stat.Panel:
    return (
        stat.Panel()
        .title(title)
        .description(description)
        .datasource(DATASOURCE)
        .with_target(query(expression).instant())
        .reduce_options(options.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(common.BigValueGraphMode.NONE)
        .thresholds(steps("text"))
        .height(4)
    )


def graph(title: str, description: str, unit: str, lines: Mapping[str, str]) -> timeseries.Panel:
    """`lines` maps each legend to its query. A result holds until the next, so lines are steps."""
    legend = options.VizLegendOptions().show_legend(True)
    return (
        timeseries.Panel()
        .title(title)
        .description(description)
        .datasource(DATASOURCE)
        .targets(
            [query(lines[name], name, position).range() for position, name in enumerate(lines)]
        )
        .unit(unit)
        .line_interpolation(common.LineInterpolation.STEP_AFTER)
        .legend(legend.display_mode(common.LegendDisplayMode.LIST))
        .span(12)
        .height(9)
    )


@dataclass(frozen=True)
class Column:
    heading: str
    expression: str
    settings: Mapping[str, object] = field(default_factory=dict)
    """Grafana's field properties, such as unit and mappings."""


def coloured(**settings: object) -> dict[str, object]:
    return {"custom.cellOptions": {"type": "color-text"}, **settings}


def listing(
    title: str, description: str, labels: Sequence[str], columns: Sequence[Column]
) -> table.Panel:
    """A row for each set of `labels`, with a column for each query."""
    # Grafana adds the query's letter to the name only where there are several.
    values = [f"Value #{letter}" for letter in ascii_uppercase[: len(columns)]]
    headings = {label: _heading(label) for label in labels}
    for value, column in zip(values if len(columns) > 1 else ["Value"], columns, strict=True):
        headings[value] = column.heading
    layout = {
        "excludeByName": {"Time": True},
        "indexByName": {name: position for position, name in enumerate(headings)},
        "renameByName": headings,
    }
    panel = (
        table.Panel()
        .title(title)
        .description(description)
        .datasource(DATASOURCE)
        .with_transformation(model.DataTransformerConfig(id_val="merge", options={}))
        .with_transformation(model.DataTransformerConfig(id_val="organize", options=layout))
        .thresholds(steps("text"))
        .span(12)
        .height(9)
    )
    for position, column in enumerate(columns):
        rows = query(column.expression, position=position).instant()
        panel.with_target(rows.format(PromQueryFormat.TABLE))
        panel.override_by_name(column.heading, properties(column.settings))
    return panel


def failure_listing(title: str, where: str) -> table.Panel:
    return listing(
        title,
        "Failures that no later pass has cleared. A row without a tray is about the whole rack. "
        "For the evidence, run `commval report REPORT -n NAMESPACE`.",
        ["group", "node", "gpu", "nic", "kind", "report", "namespace"],
        [Column("Standing", queries.failures(where), {"custom.hidden": True})],
    ).no_value("-")


def link_to_racks(panel: table.Panel) -> table.Panel:
    url = (
        f"/d/{RACK_UID}?var-namespace=${{__data.fields.Namespace}}&var-group=${{__value.raw}}"
        "&${datasource:queryparam}&${rehearsals:queryparam}"
    )
    links = [{"title": "Open the rack", "url": url}]
    return panel.override_by_name(_heading("group"), properties({"links": links}))


def sorted_by(heading: str, descending: bool) -> options.TableSortByFieldState:
    return options.TableSortByFieldState().display_name(heading).desc(descending)


def properties(settings: Mapping[str, object]) -> list[model.DynamicConfigValue]:
    return [model.DynamicConfigValue(id_val=name, value=value) for name, value in settings.items()]


def _heading(label: str) -> str:
    return _HEADINGS.get(label, label.title())
