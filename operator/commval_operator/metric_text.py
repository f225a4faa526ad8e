"""The text of a scrape. A large fleet's takes seconds to write, so each piece is written once."""

import threading
import zlib
from collections.abc import Hashable, Iterable

from prometheus_client import generate_latest
from prometheus_client.metrics_core import Metric as Family
from prometheus_client.registry import Collector

from commval_operator import metric_table as table
from commval_operator.metrics import Series, families, record_series, result_series
from commval_operator.world import Record, World

_METRICS = table.RESULT_METRICS + table.RECORD_METRICS
_HEADING_LINES = 2
_GZIP = 16 + zlib.MAX_WBITS


class _OneFamily(Collector):
    def __init__(self, family: Family) -> None:
        self._family = family

    def collect(self) -> Iterable[Family]:
        return [self._family]


def _lines(series: Series) -> list[bytes]:
    """For each metric in turn, as the format wants all the samples of one together."""
    return [
        generate_latest(_OneFamily(family)).split(b"\n", _HEADING_LINES)[-1]
        if family.samples
        else b""
        for family in families(series.samples(), _METRICS)
    ]


class ResultText:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._headings = [generate_latest(_OneFamily(family)) for family in families((), _METRICS)]
        self._records: list[Record] = []
        self._of_records: dict[Hashable, Series] = {}
        self._series: dict[Hashable, Series] = {}
        self._lines: dict[Hashable, list[bytes]] = {}
        self._text: bytes | None = None

    def prepare(self, world: World | None) -> None:
        """Writes what is new, so that a scrape need only put the pieces together."""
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
                self._text = None
            self._series = series

    def of(self, world: World | None) -> bytes:
        with self._lock:
            self.prepare(world)
            if self._text is None:
                by_metric = zip(self._headings, *self._lines.values(), strict=True)
                self._text = b"".join(map(b"".join, by_metric))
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
