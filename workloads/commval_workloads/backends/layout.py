"""Where things go in peer memory. Pure arithmetic, so every rank arrives at the same answer."""

from dataclasses import dataclass

GRANULARITY = 2 << 20
PAGE = 512 << 20
POOL_ALIGNMENT = 4 << 10
VECTOR_BYTES = 16


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


@dataclass(eq=False)
class AddressRange:
    """`stride` bytes of address space for each rank. The backend reserves it and sets `base`."""

    stride: int
    used: int = 0
    live: int = 0
    base: int | None = None


@dataclass(frozen=True)
class Placement:
    """Rank i's part is `size` bytes at `range.base + i * range.stride + offset`."""

    range: AddressRange
    offset: int
    size: int


class BumpAllocator:
    """Places segments one after another and never reuses a hole."""

    def __init__(self, granularity: int = GRANULARITY, page: int = PAGE) -> None:
        self._granularity = granularity
        self._page = page
        self.current: AddressRange | None = None

    def place(self, nbytes: int) -> Placement:
        if nbytes <= 0:
            raise ValueError(f"a segment needs a positive size, not {nbytes}")
        size = round_up(nbytes, self._granularity)
        if self.current is None or self.current.used + size > self.current.stride:
            self.current = AddressRange(stride=round_up(size, self._page))
        placement = Placement(self.current, self.current.used, size)
        self.current.used += size
        self.current.live += 1
        return placement

    def release(self, placement: Placement) -> bool:
        """True when that was the range's last segment: the caller then frees its addresses."""
        placement.range.live -= 1
        if placement.range.live:
            return False
        if placement.range is self.current:
            self.current = None
        return True


def pool_offsets(sizes: list[int]) -> tuple[list[int], int]:
    """The offset of each buffer in one pool, and the pool's size."""
    offsets, end = [], 0
    for size in sizes:
        offsets.append(end)
        end += round_up(size, POOL_ALIGNMENT)
    return offsets, end


def reduction_slice(nbytes: int, rank: int, ranks: int) -> tuple[int, int]:
    """The bytes [start, end) that `rank` reduces: whole 16-byte vectors, possibly none."""
    vectors = nbytes // VECTOR_BYTES
    return vectors * rank // ranks * VECTOR_BYTES, vectors * (rank + 1) // ranks * VECTOR_BYTES
