"""One page that needs no network and no script, fit to attach to a repair ticket."""

from datetime import datetime
from functools import cache

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from commval.report.model import GroupReport, Measurement, Report, Verdict, WorkloadReport
from commval.report.render import chart, hardware, heatmap, rails, suspects, wording
from commval.report.render.gpus import gpus_of
from commval.report.render.link_grid import link_grid
from commval.report.render.links import links_of
from commval.units import format_duration
from commval.words import counted, printable, some

_MOST_DETAILED = 12
_FEW_GROUPS = 4
"""With more groups than this, those that passed get a row in a table and no section."""
_MOST_PICTURES = 8


def render_html(report: Report) -> str:
    groups = wording.worst_first(report.groups)
    spec = yaml.safe_dump(report.spec, sort_keys=False, allow_unicode=True) if report.spec else ""
    detailed = [g for g in groups if len(groups) <= _FEW_GROUPS or g.verdict is not Verdict.PASSED]
    starts = [wording.in_utc(group.started_at) for group in groups if group.started_at]
    return (
        _environment()
        .get_template("report.html")
        .render(
            report=report,
            groups=groups,
            detailed=detailed[:_MOST_DETAILED],
            started_at=min(starts, default=None),
            spec=spec,
        )
    )


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("commval.report.render"),
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        wording=wording,
        counted=counted,
        some=some,
        suspects=suspects,
        hardware=hardware,
        gpus_of=gpus_of,
        links_of=links_of,
        link_grid=link_grid,
        heatmaps=_heatmaps,
        rail_maps=rails.rail_maps,
        charts=_charts,
        leading_case=_leading_case,
        legend=heatmap.LEGEND,
        chart_size=(chart.WIDTH, chart.HEIGHT),
    )
    environment.filters.update(
        figure=wording.figure, micros=wording.duration_us, utc=_utc, duration=format_duration
    )
    return environment


def _as_text(value: object) -> object:
    """Autoescaping handles markup; this handles control characters."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(value)
    return "" if value is None else value


def _utc(time: datetime) -> str:
    return f"{wording.in_utc(time):%Y-%m-%d %H:%M:%S} UTC"


def _heatmaps(group: GroupReport) -> list[heatmap.Heatmap]:
    cases = [case for workload in group.workloads for case in workload.measurements if case.matrix]
    cases.sort(key=wording.prominence, reverse=True)
    return [found for case in cases[:_MOST_PICTURES] if (found := heatmap.heatmap(group, case))]


def _charts(group: GroupReport) -> list[chart.Chart]:
    """A failed workload's first, then the one with the longest sweep."""
    charts = [found for workload in group.workloads if (found := chart.chart(workload))]
    charts.sort(key=lambda each: (-each.workload.verdict.severity, -len(each.series[0].points)))
    return charts[:_MOST_PICTURES]


def _leading_case(workloads: list[WorkloadReport]) -> Measurement | None:
    cases = (case for each in workloads for case in each.measurements if wording.has_speed(case))
    return max(cases, key=wording.prominence, default=None)
