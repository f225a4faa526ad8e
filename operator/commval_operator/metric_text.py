"""The text of a scrape. A large fleet's is long, so each piece is written once."""

import threading
import zlib
from collections.abc import Callable, Hashable
from functools import lru_cache
from itertools import chain

from prometheus_client.utils import floatToGoString

from commval_operator import metric_table as table
from commval_operator.metrics import Series, record_series, result_series
from commval_operator.world import Record, World

_METRICS = table.RESULT_METRICS + table.RECORD_METRICS
_GZIP = 16 + zlib.MAX_WBITS
_number: Callable[[float], str] = floatToGoString


def _template(metric: table.Metric) -> str:
    places = sorted((name, place) for place, name in enumerate(metric.labels))
    labels = ",".join(f'{name}="{{{place}}}"' for name, place in places)
    return metric.name + "{{" + labels + "}} {value}\n"


_TEMPLATES = {metric.name: _template(metric) for metric in _METRICS}
_HEADINGS = [f"# HELP {m.name} {m.help}\n# TYPE {m.name} {m.type}\n".encode() for m in _METRICS]


@lru_cache(256)
def _escaped(label: str) -> str:
    return label.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")


def _lines(series: Series) -> list[bytes]:
    """For each metric in turn, as the format wants all the samples of one together.

    The library's writer checks every name of every sample, and takes many times as long.
    """
    lines: dict[str, dict[tuple[str, ...], str]] = {name: {} for name in _TEMPLATES}
    for metric, labels, value in series.samples():
        template, text = _TEMPLATES[metric.name], _number(value)
        lines[metric.name][labels] = template.format(*map(_escaped, labels), value=text)
    return ["".join(of_metric.values()).encode() for of_metric in lines.values()]


class ResultText:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._records: list[Record] = []
        self._of_records: dict[Hashable, Series] = {}
        self._series: dict[Hashable, Series] = {}
        self._lines: dict[Hashable, list[bytes]] = {}
        self._text = b"".join(_HEADINGS)

    def of(self, world: World | None) -> bytes:
        with self._lock:
            records = world.records if world else []
            if records != self._records:
                self._of_records = record_series(records)
            self._records = records
            series = (result_series(world) if world else {}) | self._of_records
            if series != self._series:
                self._lines = {
                    key: self._lines[key] if each == self._series.get(key) else _lines(each)
                    for key, each in series.items()
                }
                by_metric = zip(_HEADINGS, *self._lines.values(), strict=True)
                self._text = b"".join(chain.from_iterable(by_metric))
            self._series = series
            return self._text


class Compressor:
    """Gzips texts whose start seldom changes. One member, as curl reads no second one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._start = self._packed = b""
        self._stream = zlib.compressobj(1, wbits=_GZIP)

    def gzip(self, start: bytes, end: bytes) -> bytes:
        with self._lock:
            if start != self._start:
                stream = zlib.compressobj(1, wbits=_GZIP)
                self._packed, self._stream, self._start = stream.compress(start), stream, start
            packed, rest = self._packed, self._stream.copy()
        return packed + rest.compress(end) + rest.flush()
