"""Writes down a simulated rank's calls as PyTorch 2.11's flight recorder does."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from lab.jobs.execution import MS, NEVER, Rank
from lab.jobs.program import FIRST_BARRIER, Axis, Call, Frame, Layout, Shape

EPOCH_NS = 1_790_000_000 * 10**9
TIMEOUT_MS = 600_000
WATCHDOG_POLL = 100 * MS

_AXES: tuple[Axis, ...] = ("world", "tensor", "data", "pipeline")
_TORCH = "/usr/lib/python3/site-packages/torch/distributed"
_C10D = f"{_TORCH}/distributed_c10d.py"
_LOGGED = ("wrapper", f"{_TORCH}/c10d_logger.py", 83)
_FRAMES: dict[str, tuple[Frame, ...]] = {
    "all_reduce": (("all_reduce", _C10D, 3068), _LOGGED),
    "all_reduce_barrier": (("barrier", _C10D, 5030), _LOGGED),
    "_all_gather_base": (("all_gather_into_tensor", _C10D, 4186), _LOGGED),
    "_reduce_scatter_base": (("reduce_scatter_tensor", _C10D, 4652), _LOGGED),
    "p2p send": (("isend", _C10D, 2552), ("send", _C10D, 2627), _LOGGED),
    "p2p recv": (("irecv", _C10D, 2597), ("recv", _C10D, 2659), _LOGGED),
    "coalesced send": (("isend", _C10D, 2552), ("batch_isend_irecv", _C10D, 2903)),
    "coalesced recv": (("irecv", _C10D, 2597), ("batch_isend_irecv", _C10D, 2903)),
    "coalesced": (
        ("_coalescing_manager", _C10D, 2785),
        ("__exit__", "/usr/lib/python3.12/contextlib.py", 144),
        ("batch_isend_irecv", _C10D, 2901),
    ),
}


@dataclass(frozen=True)
class Recorder:
    """A job's recorder settings, and how long it ran before the steps that were executed."""

    entries: int
    earlier_steps: int
    timing: bool = False
    only_active: bool = False
    """Leaves out completed entries and stacks, as NVIDIA's resiliency extension does."""
    named_groups: bool = True


@dataclass(frozen=True)
class _Line:
    """What does not change between the entries of one call."""

    name: str
    frames: list[dict[str, object]]
    inputs: tuple[Shape, ...]
    outputs: tuple[Shape, ...]
    is_p2p: bool
    tracked: bool = True


@dataclass(slots=True)
class _Group:
    local_id: int
    name: str
    description: str
    members: range
    collectives: int = 0
    transfers: int = 0
    operations: int = 0
    enqueued: int = -1
    started: int = -1
    completed: int = -1

    def count(self, call: Call, times: int = 1) -> None:
        if call.transfers:
            self.transfers += times
        else:
            self.collectives += times
        self.operations += times * max(1, len(call.transfers))


@cache
def _frame(frame: Frame) -> dict[str, object]:
    return dict(zip(("name", "filename", "line"), frame, strict=True))


@cache
def _listed(members: range) -> str:
    return str(list(members))


def _lines(call: Call, stage: int, size: int) -> list[_Line]:
    def frames(kind: str) -> list[dict[str, object]]:
        return [_frame(frame) for frame in _FRAMES[kind] + call.stack]

    share, batch = (call.shape,), call.name == "coalesced"
    if not call.transfers:
        whole = ((call.shape[0] * size, *call.shape[1:]),)
        inputs = whole if call.name == "_reduce_scatter_base" else share
        outputs = whole if call.name == "_all_gather_base" else share
        return [_Line(f"nccl:{call.name}", frames(call.name), inputs, outputs, False)]
    lines = []
    for transfer in call.transfers:
        verb, arrow = ("send", "->") if transfer.sends else ("recv", "<-")
        name = f"nccl:{verb} {stage}{arrow}{transfer.peer}"
        # A batch's own sends and receives have no events, and stay `scheduled` for ever.
        lines.append(_Line(name, frames(f"{call.name} {verb}"), share, share, True, not batch))
    return [*lines, _Line("nccl:coalesced", frames("coalesced"), (), (), False)] if batch else lines


class Dump:
    """One rank's dump at `moment`. Earlier steps repeat its first, `period` apart."""

    def __init__(
        self, layout: Layout, recorder: Recorder, rank: Rank, period: int, moment: int
    ) -> None:
        self._recorder, self._rank, self._period, self._moment = recorder, rank, period, moment
        self._groups = self._join_groups(layout)
        stage = layout.stage(rank.number)
        calls = [FIRST_BARRIER, *rank.step, *rank.wrong.values()]
        self._lines = {call: _lines(call, stage, layout.size(call.axis)) for call in calls}
        self._thread = str(0x7F0000000740 + (rank.number * 2654435761 % (1 << 26) << 12))
        self._records = 0

    def contents(self, stacks: bool = True) -> dict[str, Any]:
        entries = [entry for call in self._calls() for entry in self._record(*call)]
        entries = entries[-self._recorder.entries :]
        if self._recorder.only_active:
            entries = [entry for entry in entries if entry["state"] != "completed"]
        if self._recorder.only_active or not stacks:
            for entry in entries:
                del entry["frames"]
        groups = self._groups.values()
        return {
            "version": "2.10",
            "pg_config": {
                each.name: {
                    "name": each.name,
                    "desc": each.description,
                    "ranks": _listed(each.members),
                }
                for each in groups
            },
            "comm_lib_version": "2.28.9",
            "pg_status": {
                str(each.local_id): {
                    "last_enqueued_collective": each.enqueued,
                    "last_started_collective": each.started,
                    "last_completed_collective": each.completed,
                }
                for each in groups
            },
            "entries": entries,
        }

    def _join_groups(self, layout: Layout) -> dict[Axis, _Group]:
        """Names count every group of the job, and ids only this rank's."""
        groups: dict[Axis, _Group] = {}
        made = 0
        for axis in _AXES:
            if (size := layout.size(axis)) > 1:
                members = layout.members(axis, self._rank.number)
                block, offset = divmod(members.start, members.step * size)
                name = str(made + block * members.step + offset)
                description = f"{axis}_parallel" if self._recorder.named_groups else "undefined"
                description = "default_pg" if axis == "world" else description
                groups[axis] = _Group(len(groups), name, description, members)
                made += layout.ranks // size
        return groups

    def _calls(self) -> Iterator[tuple[Call, int, int, int]]:
        """Each call with its times. Steps that the buffer has long lost are only counted."""
        step, earlier = self._rank.step, self._recorder.earlier_steps
        begun = -earlier * self._period - 10 * MS
        yield FIRST_BARRIER, begun, begun + MS, begun + 2 * MS
        records = sum(len(self._lines[call]) for call in step)
        kept = min(earlier, self._recorder.entries // records + 1)
        self._records += (earlier - kept) * records
        for call in step:
            self._groups[call.axis].count(call, earlier - kept)
        for shift in range(-kept * self._period, 0, self._period):
            for work in self._rank.works[: len(step)]:
                yield work.call, work.created + shift, work.started + shift, work.ended + shift
        for work in self._rank.works:
            if work.created <= self._moment:
                yield work.call, work.created, work.started, work.ended

    def _noticed(self, time: int, group: _Group) -> int:
        """When the group's watchdog next looks."""
        phase = (self._rank.number * 7919 + group.local_id * 104729) * 1009
        return time + (phase - time) % WATCHDOG_POLL

    def _record(self, call: Call, created: int, started: int, ended: int) -> list[dict[str, Any]]:
        group, moment, timing = self._groups[call.axis], self._moment, self._recorder.timing
        group.count(call)
        group.enqueued = group.transfers if call.transfers else group.collectives
        started = started if timing else NEVER
        seen_started, seen_ended = self._noticed(started, group), self._noticed(ended, group)
        if seen_started <= moment:
            group.started = group.enqueued
        if seen_ended <= moment:
            group.completed = group.enqueued
        entries = []
        for place, line in enumerate(self._lines[call]):
            # The dump itself looks at the events of what the watchdog has not retired.
            has_started = line.tracked and started <= moment
            has_ended = line.tracked and ended <= moment
            retired = line.tracked and seen_ended <= moment
            entries.append(
                {
                    "frames": line.frames.copy(),
                    "record_id": self._records,
                    "pg_id": group.local_id,
                    "process_group": (group.name, group.description),
                    "thread_name": "python3",
                    "thread_id": self._thread,
                    "collective_seq_id": group.collectives,
                    "p2p_seq_id": group.transfers,
                    "op_id": group.operations - max(0, len(call.transfers) - 1 - place),
                    "profiling_name": line.name,
                    "time_created_ns": EPOCH_NS + created + 9000 * place,
                    **({"duration_ms": (ended - started) / MS} if timing and retired else {}),
                    "input_sizes": [list(shape) for shape in line.inputs],
                    "input_dtypes": [call.dtype] * len(line.inputs),
                    "output_sizes": [list(shape) for shape in line.outputs],
                    "output_dtypes": [call.dtype] * len(line.outputs),
                    "state": (
                        "completed" if has_ended else "started" if has_started else "scheduled"
                    ),
                    "time_discovered_started_ns": (
                        EPOCH_NS + min(seen_ended, moment) if has_started else None
                    ),
                    "time_discovered_completed_ns": (
                        EPOCH_NS + min(seen_ended, moment) if has_ended else None
                    ),
                    "retired": retired,
                    "timeout_ms": TIMEOUT_MS,
                    "is_p2p": line.is_p2p,
                }
            )
            self._records += 1
        return entries
