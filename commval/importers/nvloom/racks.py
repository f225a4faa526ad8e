"""nvloom may span racks, and only the pairs within one are all alike."""

from dataclasses import replace

from commval.importers.model.runs import CopyRun, CopyTest


def by_rack(run: CopyRun, racks: list[str]) -> list[CopyRun]:
    """`racks` has each rank's rackGuid. Gives a run for each rack, and one for all the rest."""
    members: dict[str, list[int]] = {}
    for rank, rack in enumerate(racks):
        members.setdefault(rack, []).append(rank)
    matrices = [test for test in run.tests if _is_whole_matrix(test, len(racks))]
    if len(members) < 2 or not matrices:
        return [run]
    parts = [
        replace(
            run,
            devices=[run.devices[rank]._replace(rank=at) for at, rank in enumerate(ranks)],
            tests=[_within(test, ranks) for test in matrices],
            ended=True,
            damage=None,
        )
        for ranks in members.values()
        if len(ranks) > 1
    ]
    for test in matrices:
        between = [
            cell
            for row, cells in enumerate(test.cells)
            for column, cell in enumerate(cells)
            if racks[row] != racks[column]
        ]
        test.name, test.cells, test.pairs = f"{test.name} between racks", [between], None
    run.between_racks = True
    return [*parts, run]


def _is_whole_matrix(test: CopyTest, size: int) -> bool:
    square = len(test.cells) == size and all(len(row) == size for row in test.cells)
    return test.pairs is not None and test.finished and not test.wrong_data and square


def _within(test: CopyTest, ranks: list[int]) -> CopyTest:
    return replace(test, cells=[[test.cells[row][column] for column in ranks] for row in ranks])
