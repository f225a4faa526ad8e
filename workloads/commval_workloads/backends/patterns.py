"""The data that workloads send. This module is the definition; kernels match it bit for bit.

Copies carry `Bits`. Reductions carry one `Term` a rank, which must add up to `Total`. At most 16
ranks contribute to an element, each a whole number up to 8, so every partial sum is exact in
bfloat16 at any rank count and in any order. `Total` has a closed form: no sum produces it.
"""

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

CONTRIBUTORS = 16

Words = NDArray[np.uint32]

_SET_BITS = np.unpackbits(np.arange(1 << 16, dtype=np.uint16).view(np.uint8)).reshape(-1, 16)
_POPCOUNT = _SET_BITS.sum(axis=1, dtype=np.uint32)


def seed_of(*parts: object) -> int:
    """A 32-bit seed from whatever tells this data from all other: case, rank, iteration."""
    return int.from_bytes(hashlib.blake2s(repr(parts).encode(), digest_size=4).digest())


def hashes(seed: int, start: int, count: int) -> Words:
    """The hash of each 64-bit index from `start`, in wrapping 32-bit arithmetic:

    h = low32(index) * 0x9E3779B1 + high32(index) * 0x7FEB352D + seed
    h ^= h >> 15;  h *= 0x85EBCA6B;  h ^= h >> 13
    """
    h = np.arange(count, dtype=np.uint32)
    h *= np.uint32(0x9E3779B1)
    h += np.uint32((start * 0x9E3779B1 + (start >> 32) * 0x7FEB352D + seed) & 0xFFFFFFFF)
    h[(1 << 32) - (start & 0xFFFFFFFF) :] += np.uint32(0x7FEB352D)
    h ^= h >> 15
    h *= np.uint32(0x85EBCA6B)
    h ^= h >> 13
    return h


@dataclass(frozen=True)
class Bits:
    """32-bit word i is the hash of `start + i`, whatever the tensor's dtype."""

    seed: int
    start: int = 0

    def values(self, first: int, count: int) -> Words:
        return hashes(self.seed, self.start + first, count)


@dataclass(frozen=True)
class Term:
    """Element i, in the tensor's floating-point dtype, is this rank's share of a sum."""

    seed: int
    rank: int
    ranks: int
    start: int = 0

    def values(self, first: int, count: int) -> Words:
        h = hashes(self.seed, self.start + first, count)
        slot = ((h >> 18) + np.uint32(self.rank)) % np.uint32(self.ranks)
        share: Words = 1 + (h & 3) + 4 * ((h >> (2 + (slot & 15))) & 1)
        share *= slot < CONTRIBUTORS
        return share


@dataclass(frozen=True)
class Total:
    """Element i is the sum of `Term(seed, rank, ranks, start)` over all ranks."""

    seed: int
    ranks: int
    start: int = 0

    def values(self, first: int, count: int) -> Words:
        h = hashes(self.seed, self.start + first, count)
        contributors = min(self.ranks, CONTRIBUTORS)
        set_bits = _POPCOUNT.take((h >> 2) & ((1 << contributors) - 1))
        total: Words = contributors * (1 + (h & 3)) + 4 * set_bits
        return total


Pattern = Bits | Term | Total
