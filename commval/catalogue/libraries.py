"""How a workload's cases change when an inference library moves the data."""

from collections.abc import Iterable

from commval.api.model import Library
from commval.catalogue.case import Case
from commval.catalogue.shape import Shape


def through(
    library: Library, case: Case, shape: Shape, groups: Iterable[int] | None = None
) -> Case:
    """`groups` are the numbers of ranks that the library takes, if not any.

    All ranks run at once, in the largest such groups that divide them.
    """
    taken = [shape.ranks] if groups is None else groups
    size = max((each for each in taken if shape.ranks % each == 0), default=None)
    uneven = f"{shape.ranks} ranks do not divide into groups that {library} takes"
    tiled = size not in (None, shape.ranks)
    return case.model_copy(
        update={
            "name": f"{library} {case.name}" + (f" in groups of {size}" if tiled else ""),
            "library": library,
            "own_kernel": False,
            "group_size": size if tiled else None,
            # Its speed depends on its version, so only the user's thresholds judge it.
            "headline": False,
            "no_baseline": True,
            "not_applicable": case.not_applicable or (None if size else uneven),
        }
    )
