"""What nccl-tests writes with `-J`. Its `env` may hold secrets, so only NCCL's limits are kept."""

from collections.abc import Callable

from commval import limits
from commval.importers.input import fields
from commval.importers.model.runs import Device, RowKey, Runs, Sweep, Timing, add_device
from commval.importers.nccl_tests import collectives, settings
from commval.importers.nccl_tests.text import nccl_version

_RESULT, _DEVICE = "/results/*", "/config/devices/*"
_HALVES = ("out_of_place", "in_place")
_FIGURES = ("time", "cpu_time", "alg_bw", "bus_bw", "nwrong")
_RESULT_FIELDS = ("size", "type", "redop", "root", *(f"{h}/{f}" for h in _HALVES for f in _FIGURES))
_DEVICE_FIELDS = ("rank", "group", "hostname", "device", "device_hex", "device_info")
_OPTIONS = ("nthreads", "ngpus", "graph", "aggregated_iterations", "blocking_collectives")
_LONGEST_TEXT = 253


class NcclTestsJson:
    wanted = frozenset(
        {
            *("/args/*", "/env/*", "/errors/*", "/nccl_version"),
            *("/out_of_bounds/count", "/out_of_bounds/okay", "/average_bus_bandwidth/okay"),
            *(f"/config/{name}" for name in _OPTIONS),
            *(f"{_DEVICE}/{name}" for name in _DEVICE_FIELDS),
            *(f"{_RESULT}/{name}" for name in _RESULT_FIELDS),
        }
    )
    containers = frozenset({_RESULT, _DEVICE})
    subtrees = frozenset[str]()

    def __init__(self, runs: Runs, on_error: Callable[[str], None]) -> None:
        self._runs = runs
        self._on_error = on_error
        self._reset()

    def _reset(self) -> None:
        self._sweep = Sweep()
        self._item: dict[str, object] = {}
        self._summary: dict[str, object] = {}
        self._split: dict[int | None, int] = {}
        self._error = self._argument = ""

    def value(self, path: str, value: object) -> None:
        if path.startswith((_RESULT, _DEVICE)):
            self._item[path.partition("*/")[2]] = value
        elif path == "/env/*":
            self._sweep.settings |= settings.from_environment(str(value))
        elif path == "/args/*":
            self._sweep.program = self._sweep.program or collectives.program_name(str(value))
            self._sweep.own_kernels |= collectives.uses_own_kernels(f"{self._argument} {value}")
            self._argument = str(value)[:_LONGEST_TEXT]
        elif path == "/errors/*":
            self._error = self._error or str(value or "")
        else:
            self._summary[path] = value

    def closed(self, path: str) -> None:
        item, self._item = self._item, {}
        if path == _DEVICE:
            self._add_device(item)
        else:
            self._add_row(item)

    def end(self, *, whole: bool) -> bool:
        sweep, summary = self._sweep, self._summary
        recognised = bool(
            sweep.rows or sweep.program or sweep.devices or "/nccl_version" in summary
        )
        if recognised:
            self._read_summary()
            sweep.ended &= whole
            if not sweep.ended:
                sweep.damage = "the JSON is not valid up to its end, or has no out_of_bounds"
            collectives.identify(sweep)
            self._runs.add_sweep(sweep)
            if self._error:
                self._on_error(f"NCCL WARN {self._error}")
        self._reset()
        return recognised

    def _add_device(self, item: dict[str, object]) -> None:
        rank, index = fields.whole(item.get("rank")), fields.whole(item.get("device"))
        host = _text(item, "hostname")
        if rank is not None and index is not None and host:
            name, bus = _text(item, "device_info"), _text(item, "device_hex")
            add_device(self._sweep, Device(rank, host, index, name, bus or None))
            group = fields.whole(item.get("group"))
            self._split[group] = self._split.get(group, 0) + 1

    def _add_row(self, item: dict[str, object]) -> None:
        size, root = fields.whole(item.get("size")), fields.whole(item.get("root"))
        out_of_place, in_place = (_timing(item, half) for half in _HALVES)
        garbled = any(
            item.get(name) is not None and fields.whole(item[name]) is None
            for name in (f"{half}/nwrong" for half in _HALVES)
        )
        if size is None or garbled or not (out_of_place or in_place):
            self._sweep.damage = self._sweep.damage or "a result is incomplete or garbled"
            return
        self._sweep.cpu_time |= any(f"{half}/cpu_time" in item for half in _HALVES)
        operation = _text(item, "redop") or "none"
        key = RowKey(size, _text(item, "type"), operation, -1 if root is None else root)
        self._sweep.add_row(key, out_of_place, in_place)

    def _read_summary(self) -> None:
        sweep, summary = self._sweep, self._summary

        def number(path: str) -> int:
            return fields.whole(summary.get(path)) or 0

        def says(path: str, word: str) -> bool:
            return str(summary.get(path)).lower() == word

        sweep.ended = fields.whole(summary.get("/out_of_bounds/count")) is not None
        sweep.out_of_bounds = number("/out_of_bounds/count") or says("/out_of_bounds/okay", "false")
        sweep.missed_own_minimum = says("/average_bus_bandwidth/okay", "false")
        sweep.gpus_per_thread = number("/config/ngpus")
        sweep.graph = number("/config/graph") > 0
        sweep.unusual |= number("/config/aggregated_iterations") > 1
        sweep.unusual |= says("/config/blocking_collectives", "true")
        if version := number("/nccl_version"):
            sweep.versions["nccl"] = nccl_version(version)
        self._list_every_gpu(number("/config/nthreads") * number("/config/ngpus") or 1)

    def _list_every_gpu(self, per_process: int) -> None:
        """The file lists only each process's first GPU."""
        sweep = self._sweep
        listed, sweep.devices = sweep.devices, []
        if [device.rank for device in listed[:2]] == [0, 1]:
            per_process = 1
        sweep.processes = len(listed)
        for first in listed:
            add_device(sweep, first)
            for step in range(1, min(per_process, limits.RANKS_PER_GROUP + 1)):
                rank, index = first.rank + step, first.gpu + step
                add_device(sweep, Device(rank, first.host, index, first.name))
        if len(self._split) > 1:
            sweep.split_size = min(self._split.values()) * per_process


def _text(item: dict[str, object], name: str) -> str:
    return str(item.get(name) or "").strip()[:_LONGEST_TEXT]


def _timing(item: dict[str, object], half: str) -> Timing | None:
    def printed(name: str) -> float | None:
        """Rounded as in the table, so that one run's text and JSON give one report."""
        value = fields.figure(item.get(f"{half}/{name}"))
        return None if value is None else round(value, 2)

    time = printed("cpu_time" if f"{half}/cpu_time" in item else "time")
    if time is None:
        return None
    wrong = fields.whole(item.get(f"{half}/nwrong"))
    return Timing(time, printed("alg_bw"), printed("bus_bw"), wrong)
