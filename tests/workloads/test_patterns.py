"""The data that is sent: exact sums, and no two streams alike."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from commval import limits
from commval_workloads.backends.base import Difference
from commval_workloads.backends.cpu import open_backend
from commval_workloads.backends.patterns import Bits, Term, Total, hashes, seed_of
from tests.workloads.threads import options

seeds = st.integers(0, 2**32 - 1)
starts = st.integers(0, 2**36) | st.integers(2**32 - 70, 2**32)
FLOATS = [torch.float32, torch.float16, torch.bfloat16]


def plain_hash(seed, index):
    h = (index % 2**32 * 0x9E3779B1 + (index >> 32) * 0x7FEB352D + seed) % 2**32
    h = (h ^ h >> 15) * 0x85EBCA6B % 2**32
    return h ^ h >> 13


@given(seeds, starts)
@settings(deadline=None)
def test_the_hash_follows_its_definition_past_32_bit_indices(seed, start):
    assert hashes(seed, start, 64).tolist() == [plain_hash(seed, start + i) for i in range(64)]


@given(seeds, starts, st.integers(1, 576) | st.just(limits.RANKS_PER_GROUP))
@settings(deadline=None, max_examples=25)
def test_terms_add_up_exactly_in_bfloat16(seed, start, ranks):
    total = torch.zeros(64, dtype=torch.bfloat16)
    for rank in np.random.default_rng(seed).permutation(ranks).tolist():
        term = Term(seed, rank, ranks, start).values(0, 64)
        total += torch.from_numpy(term.astype(np.float32)).bfloat16()
    assert total.tolist() == Total(seed, ranks, start).values(0, 64).tolist()


@pytest.mark.parametrize("ranks", [2, 3, 16, 68, 72, 576])
def test_every_rank_leaves_its_own_mark_on_a_small_sum(ranks):
    """So neither a rank left out nor one counted in another's place can go unseen."""
    terms = [Term(seed_of("case"), rank, ranks).values(0, 2048) for rank in range(ranks)]
    assert all(term.any() for term in terms)
    assert len({term.tobytes() for term in terms}) == ranks


def test_other_seeds_and_offsets_give_other_data():
    words = Bits(seed_of(1)).values(0, 4096)
    assert not (words == Bits(seed_of(2)).values(0, 4096)).any()
    assert not (words == Bits(seed_of(1), start=1).values(0, 4096)).any()
    assert (Total(7, 8).values(0, 4096) == Total(7, 8, start=1).values(0, 4096)).mean() < 0.2


@pytest.mark.parametrize("dtype", FLOATS)
def test_check_counts_wrong_elements_and_shows_the_first(dtype):
    backend, pattern = open_backend(options()), Total(3, 72)
    tensor = torch.empty(100_003, dtype=dtype)
    backend.fill(tensor, pattern)
    assert backend.check(tensor, pattern) is None

    width = dtype.itemsize
    right = int.from_bytes(tensor[70_000:70_001].view(torch.uint8).numpy().tobytes(), "little")
    tensor.view(torch.uint8)[70_000 * width : 70_001 * width] = 0xFF
    tensor[-1] += 1
    assert backend.check(tensor, pattern) == Difference(2, 70_000 * width, right, 256**width - 1)


def test_bits_that_spell_nan_still_compare_equal():
    backend, tensor = open_backend(options()), torch.empty(1 << 14)
    backend.fill(tensor, Bits(1))
    assert tensor.isnan().any()
    assert backend.check(tensor, Bits(1)) is None
