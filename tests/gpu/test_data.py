"""Fill, check and copy, against the definition of the patterns on the host."""

import numpy as np
import pytest
import torch

from commval_workloads.backends.base import Difference
from commval_workloads.backends.cuda.data import new_report, read_report
from commval_workloads.backends.patterns import Bits, Term, Total

pytestmark = pytest.mark.gpu

START = (1 << 32) - 1001
PATTERNS = [(Bits(7, START), torch.int32)] + [
    (pattern, dtype)
    for pattern in (Term(7, 70, 72, START), Term(7, 1, 3), Total(7, 72, START), Total(7, 3))
    for dtype in (torch.float32, torch.float16, torch.bfloat16)
]


def check(rig, tensor, pattern):
    report = new_report(rig.device)
    rig.data.check(tensor, pattern, report)
    return read_report(report, tensor, pattern)


@pytest.mark.parametrize(("pattern", "dtype"), PATTERNS)
def test_any_start_and_length(rig, pattern, dtype):
    for offset, count in [(0, 0), (1, 1), (1, 2), (3, 9), (0, 8192), (1, 8192), (7, 100_003)]:
        whole = torch.full((offset + count + 9,), -1, dtype=dtype, device=rig.device)
        expected = whole.cpu()
        values = torch.from_numpy(pattern.values(0, count).view(np.int32))
        expected[offset : offset + count] = values.to(dtype)
        part = whole[offset : offset + count]
        rig.data.fill(part, pattern)
        assert torch.equal(whole.cpu(), expected)
        assert check(rig, part, pattern) is None


@pytest.mark.parametrize(("pattern", "dtype"), PATTERNS)
@pytest.mark.parametrize("wrong", [[0], [50_002], [777, 778, 40_000], list(range(30_001, 50_003))])
def test_flipped_bits_are_counted_and_the_first_is_shown(rig, pattern, dtype, wrong):
    tensor = torch.empty(50_004, dtype=dtype, device=rig.device)[1:]
    rig.data.fill(tensor, pattern)
    width = tensor.element_size()
    raw = tensor.view(torch.int32 if width == 4 else torch.int16)
    expected = int(raw[wrong[0]]) & ((1 << 8 * width) - 1)
    flip = 1 << 8 * width - 2 | 1
    raw[wrong] ^= flip
    found = check(rig, tensor, pattern)
    assert found == Difference(len(wrong), wrong[0] * width, expected, expected ^ flip)


def test_beyond_four_gibibytes(rig):
    tensor = torch.empty((1 << 32) + 48, dtype=torch.bfloat16, device=rig.device)
    rig.data.fill(tensor, Total(1, 8))
    assert tensor[-48:].tolist() == Total(1, 8).values(1 << 32, 48).tolist()
    tensor[-3] = 0
    found = check(rig, tensor, Total(1, 8))
    assert (found.count, found.first_offset) == (1, tensor.nbytes - 6)


@pytest.mark.parametrize("engine", ["kernel", "copy-engine"])
@pytest.mark.parametrize("nbytes", [0, 4, 28, 4096, 1_000_012])
def test_copy(rig, engine, nbytes):
    source = torch.randint(1, 256, (nbytes + 16,), dtype=torch.uint8, device=rig.device)
    target = torch.zeros_like(source)
    rig.data.copy(target[:nbytes], source[:nbytes], engine)
    assert torch.equal(target[:nbytes], source[:nbytes])
    assert not target[nbytes:].any()
