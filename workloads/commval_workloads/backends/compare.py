"""Bit-for-bit comparison of two tensors, on whichever device holds them."""

from collections.abc import Iterable

import torch

from commval_workloads.backends.base import Difference

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32}


def compare(actual: torch.Tensor, expected: torch.Tensor) -> Difference | None:
    """Waits for the answer. Needs one byte of spare memory for each element."""
    width = actual.element_size()
    actual, expected = (t.reshape(-1).view(_INTEGERS[width]) for t in (actual, expected))
    if torch.equal(actual, expected):
        return None
    wrong = actual != expected
    first, mask = int(wrong.view(torch.uint8).argmax()), (1 << 8 * width) - 1
    return Difference(
        count=int(wrong.count_nonzero()),
        first_offset=first * width,
        expected=int(expected[first]) & mask,
        actual=int(actual[first]) & mask,
    )


def join(parts: Iterable[tuple[int, Difference | None]]) -> Difference | None:
    """One difference for a whole tensor, from those of its parts at their byte offsets."""
    found = [(offset, part) for offset, part in parts if part is not None]
    if not found:
        return None
    offset, first = found[0]
    count = sum(part.count for _, part in found)
    return Difference(count, offset + first.first_offset, first.expected, first.actual)
