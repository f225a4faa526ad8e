import re

import pytest

from commval.evidence.model import PairMatrix, RankInfo
from commval.judge import untested_group
from commval.report.model import GroupReport, Measurement, WorkloadReport
from commval.report.render.chart import HEIGHT, chart
from commval.report.render.heatmap import LEGEND, heatmap
from tests.report.reports import fleet, rack, render


def workload(group, name):
    return next(each for each in group.workloads if each.type == name)


def test_the_page_is_self_contained(faulty):
    page = render("html", faulty)
    assert not re.search(r"<script|<link|<img|<iframe|src=|url\(|@import|https?:|href=\"[^#]", page)
    assert len(page) < 1_000_000


def test_the_top_is_what_a_repair_ticket_needs(faulty):
    top, _, rest = render("html", faulty).partition("</header>")
    gpu = faulty.ranks[30].gpu
    for needed in ("Failed", "Pull tray-07", gpu.uuid, gpu.serial, gpu.pci_address, "02:00:00 UTC"):
        assert needed in top
    assert re.search(r"tray-07 GPU 2</td><td>17</td><td>state</td>", rest)


def test_a_counter_that_moved_is_shown_before_and_after():
    group = rack(nodes=1).model_copy(deep=True)
    group.health_after[2].links[5].counters["symbol"] = 1200
    row = r"GPU 2</td><td>5</td><td>symbol</td>\s*<td[^>]*>0</td><td[^>]*>1,200</td>"
    assert re.search(row, render("html", group))


def test_one_dead_link_colours_its_gpus_row_and_column(faulty):
    picture = heatmap(faulty, workload(faulty, "mnnvl-bandwidth").measurements[0])
    assert sum("tray-07 GPU 2" in cell.pair for cell in picture.cells) == 2 * 71
    assert len(picture.cells) < 2 * 71 + 5
    assert [band.node for band in picture.bands if band.suspect] == ["tray-07"]
    assert len(picture.bands) == 18


def test_the_spread_of_a_healthy_rack_under_load_stays_pale(healthy):
    picture = heatmap(healthy, workload(healthy, "mnnvl-bandwidth").measurements[0])
    assert picture.lowest < 0.92 * picture.reference
    assert len(picture.cells) < 5


def test_the_heatmap_groups_ranks_by_node_and_puts_the_source_in_the_row():
    ranks = [RankInfo(rank=rank, node="ab"[rank % 2], local_rank=rank // 2) for rank in range(4)]
    gbps = [[None if i == j else 800.0 for j in range(4)] for i in range(4)]
    gbps[2][1] = 100.0
    case = Measurement(case="c", verdict="Failed", matrix=PairMatrix(gbps=gbps))
    picture = heatmap(GroupReport(name="g", verdict="Failed", ranks=ranks), case)
    (slow,) = (cell for cell in picture.cells if cell.gbps == 100)
    assert slow.pair == "a GPU 1 → b GPU 0"
    assert (slow.y // picture.cell, slow.x // picture.cell) == (1, 2)
    assert picture.areas[LEGEND[-1][0]].startswith(f"M{slow.x:g} {slow.y:g}h")


@pytest.mark.parametrize(("speed", "below"), [(1.0, False), (0.7, True)])
def test_the_chart_draws_the_threshold_where_it_belongs(speed, below):
    group = rack(speed=speed)
    series = chart(workload(group, "allreduce")).series[0]
    last, least = series.points[-1], series.minimums[-1]
    assert (last.x, last.y > least.y, last.failed) == (least.x, below, below)
    case = next(c for c in workload(group, "allreduce").measurements if c.case in last.tooltip)
    assert (HEIGHT - least.y) / (HEIGHT - last.y) == pytest.approx(
        case.min_bus_bandwidth_gbps / case.bus_bandwidth_gbps, rel=0.01
    )
    assert 'class="minimum"' in render("html", group)


def test_a_fleet_lists_every_group_and_details_only_the_bad(healthy, faulty):
    page = render("html", *fleet(healthy, 139), faulty.model_copy(update={"name": "bad"}))
    assert page.count('<section id="group-') == 1
    assert all(f">rack-{number}<" in page for number in range(139))


@pytest.mark.parametrize("format", ["text", "json", "junit", "html"])
def test_sparse_and_odd_reports_render(format):
    matrices = [[], [[None]], [[0.0, 0.0], [0.0, 0.0]], [[1.0], [1.0, 2.0]]]
    odd = [
        Measurement(
            case=f"zero {size}",
            verdict="Passed",
            size_bytes=size,
            bus_bandwidth_gbps=0,
            matrix=None if gbps is None else PairMatrix(gbps=gbps, worst_cells=[(0, 1, 2.0)]),
        )
        for size, gbps in enumerate([*matrices, None, None], 1)
    ]
    workloads = [WorkloadReport(type="allreduce", verdict="Passed", measurements=odd)]
    groups = [GroupReport(name="odd", verdict="Passed", workloads=workloads)]
    assert "zero 5" in render(format, *groups, untested_group("none", "cuda", [], []))
    assert "inconclusive" in render(format).lower()
