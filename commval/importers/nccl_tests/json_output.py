"""What nccl-tests writes with `-J`. Its `env` may hold secrets, so only NCCL's limits are kept."""

from typing import Any

from commval.importers.input import fields
from commval.importers.input.json_stream import CUT_OFF, elements, members
from commval.importers.model.runs import Device, RowKey, Sweep, Timing
from commval.importers.nccl_tests import collectives, settings
from commval.importers.nccl_tests.text import nccl_version
from commval.importers.parser import Parser

_RESULT, _DEVICE, _VARIABLE = "/results/*", "/config/devices/*", "/env/*"
_HALVES = ("out_of_place", "in_place")
# With -I, a result lists the time of every iteration of every process. None is read.
_TIMES = ("times_us/*", "per_process_max_times_us/*/*")
_ITERATIONS = [f"{_RESULT}/{half}_per_iter/{times}" for half in _HALVES for times in _TIMES]
_SECTIONS = ("config", "out_of_bounds", "average_bus_bandwidth")
_LONGEST_TEXT = 253


class NcclTestsJson(Parser):
    whole_job = True
    json_keys = frozenset({"args", "env", "nccl_version", "results", "errors", *_SECTIONS})
    json_items = frozenset({_RESULT, _DEVICE, _VARIABLE, *_ITERATIONS})

    def start(self) -> None:
        self._sweep = Sweep()

    def read_item(self, path: str, item: Any) -> None:
        if path == _VARIABLE:
            self._sweep.settings |= settings.from_environment(str(item))
        elif path == _DEVICE and isinstance(item, dict):
            _add_device(self._sweep, item)
        elif path == _RESULT:
            _add_row(self._sweep, item if isinstance(item, dict) else {})

    def read_json(self, document: dict[str, Any]) -> bool:
        sweep, self._sweep = self._sweep, Sweep()
        config, footer, average = (members(document).get(name, {}) for name in _SECTIONS)
        arguments = [each for each in elements(document.get("args")) if isinstance(each, str)]
        sweep.program = next(filter(None, map(collectives.program_name, arguments)), None)
        sweep.own_kernels = collectives.uses_own_kernels(" ".join(arguments))
        _read_config(sweep, config)
        # A RAS report has the version too.
        has_version = "nccl_version" in document and "communicators" not in document
        if not (sweep.rows or sweep.program or sweep.devices or has_version):
            return False
        if version := _number(document, "nccl_version"):
            sweep.versions["nccl"] = nccl_version(version)
        sweep.out_of_bounds = _number(footer, "count") or _says(footer, "okay", "false")
        sweep.missed_own_minimum = _says(average, "okay", "false")
        sweep.ended = fields.whole(footer.get("count")) is not None and CUT_OFF not in document
        if not sweep.ended:
            sweep.damage = "the JSON is not valid up to its end, or has no out_of_bounds"
        collectives.identify(sweep)
        self.found.runs.add_sweep(sweep)
        if error := next(filter(None, elements(document.get("errors"))), None):
            self.found.failures.add_warning(str(error), self.source)
        return True


def _read_config(sweep: Sweep, config: dict[str, Any]) -> None:
    sweep.gpus_per_thread = _number(config, "ngpus")
    sweep.graph = _number(config, "graph") > 0
    sweep.unusual |= _number(config, "aggregated_iterations") > 1
    sweep.unusual |= _says(config, "blocking_collectives", "true")
    listed, sweep.devices, sweep.processes = sweep.devices, [], len(sweep.devices)
    # The file lists only each process's first GPU.
    all_listed = [first.rank for first in listed[:2]] == [0, 1]
    per_process = 1 if all_listed else _number(config, "nthreads") * sweep.gpus_per_thread or 1
    for group in sweep.communicators:
        sweep.communicators[group] *= per_process
    for first in listed:
        sweep.add_device(first)
        for step in range(1, per_process):
            sweep.add_device(Device(first.rank + step, first.host, first.gpu + step, first.name))


def _add_device(sweep: Sweep, item: dict[str, Any]) -> None:
    rank, gpu = fields.whole(item.get("rank")), fields.whole(item.get("device"))
    if rank is not None and gpu is not None and (host := _text(item, "hostname")):
        name, bus = _text(item, "device_info"), _text(item, "device_hex")
        sweep.add_device(Device(rank, host, gpu, name, bus or None))
        sweep.communicators[fields.whole(item.get("group"))] += 1


def _add_row(sweep: Sweep, item: dict[str, Any]) -> None:
    size, root = fields.whole(item.get("size")), fields.whole(item.get("root"))
    halves = [members(item).get(name, {}) for name in _HALVES]
    out_of_place, in_place = map(_timing, halves)
    counts = [half["nwrong"] for half in halves if half.get("nwrong") is not None]
    if size is None or None in map(fields.whole, counts) or not (out_of_place or in_place):
        sweep.add_damage("a result is incomplete or garbled")
        return
    sweep.cpu_time |= any("cpu_time" in half for half in halves)
    operation = _text(item, "redop") or "none"
    key = RowKey(size, _text(item, "type"), operation, -1 if root is None else root)
    sweep.add_row(key, out_of_place, in_place)


def _timing(half: dict[str, Any]) -> Timing | None:
    """Rounded as in the table, so that one run's text and JSON give one report."""
    printed = half.get("cpu_time", half.get("time")), half.get("alg_bw"), half.get("bus_bw")
    time, algorithm, bus = (each and round(each, 2) for each in map(fields.figure, printed))
    return None if time is None else Timing(time, algorithm, bus, fields.whole(half.get("nwrong")))


def _text(item: dict[str, Any], name: str) -> str:
    return str(item.get(name) or "").strip()[:_LONGEST_TEXT]


def _number(item: dict[str, Any], name: str) -> int:
    return fields.whole(item.get(name)) or 0


def _says(item: dict[str, Any], name: str, word: str) -> bool:
    return str(item.get(name)).lower() == word
