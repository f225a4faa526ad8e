"""The geometry of a GPU × GPU heatmap whose rows and columns are grouped by node."""

from bisect import bisect_right
from dataclasses import dataclass, field
from itertools import groupby

from commval.evidence import RankInfo
from commval.render.wording import figure, parts_of
from commval.report import GroupReport, Measurement

# Fixed steps, so that noise stays pale and one dead link of 18 (5.6%) stands out.
_DEFICITS = (0.015, 0.03, 0.08, 0.2, 0.5)
LEGEND = (
    ("#c3d9ea", "under 1.5%"),
    ("#dfe9f0", "to 3%"),
    ("#f5ae4b", "to 8%"),
    ("#e5712f", "to 20%"),
    ("#bd2f26", "to 50%"),
    ("#5c1220", "more"),
)
_SIDE = 430
_LARGEST_CELL = 64
_CELL_WITH_FIGURE = 34
_CHARACTER = 6.4
_LONGEST_LABEL = 16
_MOST_TOOLTIPS = 1200


@dataclass(frozen=True)
class Band:
    """One node's stretch of an axis."""

    node: str
    label: str
    middle: float
    suspect: bool


@dataclass(frozen=True)
class Cell:
    x: float
    y: float
    tooltip: str
    text: str
    dark: bool


@dataclass
class Heatmap:
    measurement: Measurement
    reference: float
    """The 90th percentile, which a slow majority does not drag down."""
    lowest: float
    cell: float
    side: float
    margin: float
    bands: list[Band]
    gpus: list[tuple[float, str]]
    """Each GPU's middle and index, where there is room to print it."""
    areas: dict[str, str] = field(default_factory=dict)
    """One SVG path for each colour, which keeps 5,184 cells small."""
    cells: list[Cell] = field(default_factory=list)


def heatmap(group: GroupReport, measurement: Measurement) -> Heatmap | None:
    gbps = measurement.matrix.gbps if measurement.matrix else []
    values = sorted(cell for row in gbps for cell in row if cell is not None)
    if not values or any(len(row) != len(gbps) for row in gbps):
        return None
    known = {rank.rank: rank for rank in group.ranks}
    ranks = [known.get(i) or RankInfo(rank=i, node="", local_rank=i) for i in range(len(gbps))]
    first_rank = {rank.node: rank.rank for rank in reversed(ranks)}
    ranks.sort(key=lambda rank: (first_rank[rank.node], rank.rank))
    gap = min(3, 0.08 * _SIDE / len(first_rank))
    cell = round(min(_LARGEST_CELL, (_SIDE - gap * (len(first_rank) - 1)) / len(ranks)), 2)
    node_number = {
        node: number for number, node in enumerate(sorted(first_rank, key=first_rank.__getitem__))
    }
    starts = [round(i * cell + node_number[rank.node] * gap, 2) for i, rank in enumerate(ranks)]
    bands = _bands(group, ranks, starts, cell)
    roomy = cell >= 12
    picture = Heatmap(
        measurement,
        reference=values[len(values) * 9 // 10],
        lowest=values[0],
        cell=cell,
        side=starts[-1] + cell,
        margin=round(_CHARACTER * max(len(band.label) for band in bands) + 10 + 14 * roomy),
        bands=bands,
        gpus=[
            (at + cell / 2, str(_index(r))) for at, r in zip(starts, ranks, strict=True) if roomy
        ],
    )
    _paint(picture, gbps, list(zip(starts, ranks, strict=True)))
    return picture


def _index(rank: RankInfo) -> int:
    return rank.gpu.index if rank.gpu else rank.local_rank


def _bands(
    group: GroupReport, ranks: list[RankInfo], starts: list[float], cell: float
) -> list[Band]:
    suspects = {part.node for part in parts_of(group)}
    bands: list[Band] = []
    for node, members in groupby(zip(ranks, starts, strict=True), key=lambda pair: pair[0].node):
        places = [start for _, start in members]
        middle = round((places[0] + places[-1] + cell) / 2, 2)
        # Names in one rack differ at the end of their first part.
        label = node if len(node) <= _LONGEST_LABEL else node.partition(".")[0]
        if len(label) > _LONGEST_LABEL or label.isdigit():
            label = node if len(node) <= _LONGEST_LABEL else f"…{label[1 - _LONGEST_LABEL :]}"
        if not bands or middle - bands[-1].middle >= 11 or node in suspects:
            bands.append(Band(node, label, middle, node in suspects))
    return bands


def _paint(
    picture: Heatmap, gbps: list[list[float | None]], axis: list[tuple[float, RankInfo]]
) -> None:
    size = picture.cell
    with_figures = size >= _CELL_WITH_FIGURE
    paths: dict[str, list[str]] = {}
    for y, source in axis:
        for x, destination in axis:
            value = gbps[source.rank][destination.rank]
            if value is None:
                continue
            deficit = 1 - value / picture.reference if picture.reference else 1
            step = bisect_right(_DEFICITS, deficit)
            paths.setdefault(LEGEND[step][0], []).append(f"M{x:g} {y:g}h{size:g}v{size:g}H{x:g}")
            if with_figures or (step > 1 and len(picture.cells) < _MOST_TOOLTIPS):
                ends = (f"{end.node} GPU {_index(end)}" for end in (source, destination))
                tooltip = f"{' → '.join(ends)}: {figure(value)} GB/s"
                text = (f"{value:.0f}" if value >= 100 else figure(value)) if with_figures else ""
                picture.cells.append(Cell(x, y, tooltip, text, dark=step > 2))
    picture.areas = {colour: "".join(squares) for colour, squares in paths.items()}
