"""`nvidia-smi nvlink` with `--status` or `--errorcounters`."""

import re

from commval.importers.status.machines import DOWN, UP, Counters, GpuStatus, Machines, Rates, begin

_GPU = re.compile(r"GPU (\d{1,3}): (.{1,80}?) \(UUID: ([^)]{0,64})\)?")
_LINK = re.compile(r"Link (\d\d?): (.{1,80})")
_RATE = re.compile(r"(\d{1,4}(?:\.\d{1,9})?) ?GB/s")
_COUNTER = re.compile(r"(.{1,40}?) ?: (\d{1,20})")
_ALL_DOWN = "all links are inactive"
# By the tools' labels, less the word "error". Corrected errors (FEC) and traffic are left out.
_COUNTERS = {
    "replay": "replay", "recovery": "recovery", "crc": "crc", "crc flit": "crc",
    "crc data": "crc", "data crc": "crc", "malformed packet": "malformed",
    "buffer overrun": "overrun", "rx": "receive", "rx remote": "remote", "rx general": "general",
    "local link integrity": "integrity", "tx discards": "discards", "effective": "effective",
    "symbol": "symbol", "link recovery successful events": "recovery_succeeded",
    "link recovery failed events": "recovery_failed",
    "total link recovery events": "recovery_total",
}  # fmt: skip


def add_counter(counters: Counters, link: int, label: str, count: int) -> None:
    of_link = counters.setdefault(link, {})
    if name := _COUNTERS.get(label.lower().removesuffix(" errors").removesuffix(" error")):
        of_link[name] = of_link.get(name, 0) + count


class SmiNvlink:
    def __init__(self, machines: Machines, host: str) -> None:
        self._machines, self._host = machines, host
        self._gpu: GpuStatus | None = None
        self._rates: Rates | None = None
        self._counters: Counters | None = None
        self._cut = False

    def feed(self, line: str) -> bool:
        if heading := _GPU.match(line):
            gpu = self._machines.gpu(self._host, int(heading[1]), heading[3])
            if self._gpu and self._rates:
                self._gpu.listed_whole = not self._cut and gpu.index > self._gpu.index
            gpu.name, gpu.numbered = heading[2], True
            self._gpu, self._rates, self._counters, self._cut = gpu, None, None, False
        elif self._gpu is None:
            return False
        elif link := _LINK.match(line):
            self._read_link(self._gpu, int(link[1]), link[2])
        elif _ALL_DOWN in line.lower():
            self._rates = begin(self._gpu.rates, {})
        else:
            self._cut = True
            return False
        return True

    def _read_link(self, gpu: GpuStatus, link: int, said: str) -> None:
        if counter := _COUNTER.fullmatch(said):
            if self._counters is None:
                self._counters = begin(gpu.counters, {})
            add_counter(self._counters, link, counter[1], int(counter[2]))
            return
        rate, word = _RATE.match(said), said.strip("<>").lower()
        if rate or word in ("inactive", "active", "sleep"):
            if self._rates is None:
                self._rates = begin(gpu.rates, {})
            self._rates[link] = float(rate[1]) if rate else DOWN if word == "inactive" else UP
