"""What each rank of a simulated job calls in one training step."""

from dataclasses import dataclass, replace
from random import Random
from typing import Literal

Axis = Literal["world", "tensor", "data", "pipeline"]
Shape = tuple[int, ...]
Frame = tuple[str, str, int]
"""A function, its file and a line."""

COLLECTIVES = ("all_reduce", "_all_gather_base", "_reduce_scatter_base")


@dataclass(frozen=True)
class Transfer:
    sends: bool
    peer: int
    """The other side's stage, which is its rank in the pipeline's group."""


@dataclass(frozen=True, eq=False)
class Call:
    axis: Axis
    name: str
    """A collective, `p2p` for one send or recv, or `coalesced` for a batch of them."""
    shape: Shape
    """Of one rank's share."""
    dtype: str
    stack: tuple[Frame, ...]
    """The job's own frames, innermost first."""
    transfers: tuple[Transfer, ...] = ()
    overlaps: bool = False
    """Later calls do not wait for it, up to one that `joins`."""
    joins: bool = False
    synchronizes: bool = False
    """The CPU then waits for the GPU."""


@dataclass(frozen=True)
class Layout:
    """How a job is split over its ranks, and the habits of its framework."""

    tensor: int
    data: int
    pipeline: int
    microbatches: int = 2
    layers: int = 1
    batched: bool = False
    """One forward, one backward through `batch_isend_irecv`, instead of `send` and `recv`."""
    small_sends: bool = False
    """They fit in NCCL's buffer, and so end without a receiver."""
    sequence_parallel: bool = False
    sharded_optimizer: bool = False
    overlap_gradients: bool = False
    sync_each_microbatch: bool = False
    world_loss: bool = True
    """Without it, no call after the first barrier spans all ranks."""
    stages_adjacent: bool = False
    """Ranks count through the stages before the replicas."""

    @classmethod
    def choose(cls, random: Random, ranks: int) -> "Layout":
        tensor = random.choice([size for size in (1, 2, 2, 4, 4, 8) if ranks % size == 0])
        rest = ranks // tensor
        pipeline = random.choice([size for size in (1, 2, 2, 3, 4, 4, 8) if rest % size == 0])
        return cls(
            tensor,
            rest // pipeline,
            pipeline,
            microbatches=random.randint(2, 4),
            layers=random.randint(1, 2),
            batched=random.random() < 0.5,
            small_sends=random.random() < 0.25,
            sequence_parallel=random.random() < 0.5,
            sharded_optimizer=random.random() < 0.5,
            overlap_gradients=random.random() < 0.3,
            sync_each_microbatch=random.random() < 0.4,
            world_loss=random.random() < 0.7,
            stages_adjacent=random.random() < 0.3,
        )

    @property
    def ranks(self) -> int:
        return self.tensor * self.data * self.pipeline

    def size(self, axis: Axis) -> int:
        sizes = {"tensor": self.tensor, "data": self.data, "pipeline": self.pipeline}
        return sizes.get(axis, self.ranks)

    def stride(self, axis: Axis) -> int:
        """The step from one member of a group to the next."""
        if axis == "data":
            return self.tensor * (self.pipeline if self.stages_adjacent else 1)
        if axis == "pipeline":
            return self.tensor * (1 if self.stages_adjacent else self.data)
        return 1

    def stage(self, rank: int) -> int:
        return rank // self.stride("pipeline") % self.pipeline

    def members(self, axis: Axis, rank: int) -> range:
        size, stride = self.size(axis), self.stride(axis)
        first = rank - rank // stride % size * stride
        return range(first, first + size * stride, stride)


def _stack(*places: tuple[str, int]) -> tuple[Frame, ...]:
    outer = [("train_step", 212), ("train", 340), ("main", 401), ("<module>", 410)]
    return tuple((name, "/workspace/train.py", line) for name, line in [*places, *outer])


FIRST_BARRIER = Call("world", "all_reduce_barrier", (1,), "Float", _stack()[-2:])


class Step:
    """The calls of one stage. Every step has the same."""

    def __init__(self, layout: Layout, stage: int) -> None:
        self.calls: list[Call] = []
        self._layout, self._stage = layout, stage
        self._before = stage - 1 if stage else None
        self._after = stage + 1 if stage < layout.pipeline - 1 else None
        self._backward_passes = 0
        if layout.batched:
            self._one_forward_one_backward()
        else:
            self._all_forward_all_backward()
        self._update()

    def _all_forward_all_backward(self) -> None:
        ways = [(self._before, self._forward, self._after)]
        ways += [(self._after, self._backward, self._before)]
        for line, (source, compute, to) in zip((120, 130), ways, strict=True):
            for _ in range(self._layout.microbatches):
                self._exchange(line, source=source)
                compute()
                self._exchange(line + 2, to=to)

    def _one_forward_one_backward(self) -> None:
        microbatches = self._layout.microbatches
        warm_up = min(self._layout.pipeline - self._stage - 1, microbatches)
        for _ in range(warm_up):
            self._exchange(140, source=self._before)
            self._forward()
            self._exchange(142, to=self._after)
        if warm_up < microbatches:
            self._exchange(145, source=self._before)
        for left in reversed(range(microbatches - warm_up)):
            self._forward()
            self._exchange(148, to=self._after, source=self._after)
            self._backward()
            self._exchange(150, to=self._before, source=self._before if left else None)
        for _ in range(warm_up):
            self._exchange(153, source=self._after)
            self._backward()
            self._exchange(155, to=self._before)

    def _exchange(self, line: int, to: int | None = None, source: int | None = None) -> None:
        sides = ((True, to), (False, source))
        if transfers := tuple(Transfer(sends, peer) for sends, peer in sides if peer is not None):
            name = "coalesced" if self._layout.batched else "p2p"
            shape = (4, 1, 1024) if self._layout.small_sends else (4096, 1, 5120)
            stack = _stack(("exchange", 95), ("schedule", line))
            self.calls.append(Call("pipeline", name, shape, "BFloat16", stack, transfers))

    def _forward(self) -> None:
        self._layers("forward", 40)

    def _backward(self) -> None:
        self._backward_passes += 1
        last = self._backward_passes == self._layout.microbatches
        if last and self._layout.overlap_gradients:
            self._reduce_gradients(0)
        self._layers("backward", 60)

    def _layers(self, way: str, line: int) -> None:
        names = COLLECTIVES[1:] if self._layout.sequence_parallel else COLLECTIVES[:1]
        for _ in range(self._layout.layers):
            for offset, name in enumerate(names):
                self._collective("tensor", name, (2048, 1, 5120), "BFloat16", (way, line + offset))
        if self._layout.sync_each_microbatch:
            self._change_last(synchronizes=True)

    def _bucket(self, number: int) -> Shape:
        return (((5 + number) << 20) + 4096 * self._stage,)

    def _reduce_gradients(self, bucket: int) -> None:
        name = "_reduce_scatter_base" if self._layout.sharded_optimizer else "all_reduce"
        self._collective("data", name, self._bucket(bucket), "Float", ("reduce_bucket", 170))
        if self._layout.data > 1:
            self._change_last(overlaps=self._layout.overlap_gradients)

    def _update(self) -> None:
        layout = self._layout
        for bucket in range(layout.overlap_gradients, 2):
            self._reduce_gradients(bucket)
        update = len(self.calls)
        self._collective("tensor", "all_reduce", (1,), "Float", ("gradient_norm", 180))
        self._collective("pipeline", "all_reduce", (1,), "Float", ("gradient_norm", 181))
        for bucket in range(2 * layout.sharded_optimizer):
            shape = self._bucket(bucket)
            self._collective("data", "_all_gather_base", shape, "BFloat16", ("gather_weights", 190))
        axis: Axis = "world" if layout.world_loss or layout.data == 1 else "data"
        self._collective(axis, "all_reduce", (2,), "Float", ("report_loss", 200))
        self._change_last(synchronizes=True)
        self.calls[update] = replace(self.calls[update], joins=True)

    def _collective(
        self, axis: Axis, name: str, shape: Shape, dtype: str, place: tuple[str, int]
    ) -> None:
        if self._layout.size(axis) > 1:
            self.calls.append(Call(axis, name, shape, dtype, _stack(place)))

    def _change_last(self, **changes: bool) -> None:
        if self.calls:
            self.calls[-1] = replace(self.calls[-1], **changes)  # type: ignore[arg-type]
