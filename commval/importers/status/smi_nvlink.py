"""`nvidia-smi nvlink` with `--status`, `--errorcounters` or `--remotelinkinfo`."""

import re

from commval.evidence.bit_errors import printed_rate
from commval.importers.input.fields import squeezed
from commval.importers.parser import Parser
from commval.importers.status.machines import DOWN, UP, Counters, GpuStatus, Rates, begin
from commval.importers.status.mig import MIG_DEVICE, add_mig_mode

_GPU = re.compile(r"GPU (\d{1,3}): (.{1,80}?) \(UUID: ([^)]{0,64})\)?")
_LINK = re.compile(r"Link (\d\d?): (.{1,80})")
_RATE = re.compile(r"(\d{1,4}(?:\.\d{1,9})?) ?GB/s")
_COUNTER = re.compile(r"(.{1,40}?) ?: (\d{1,20})")
_FAR_END = re.compile(r"Remote Device (?!F{8})([0-9A-F]{4,8}:\w\w:\w\w\.\d)", re.IGNORECASE)
_ERROR_RATE = re.compile(r"\d{1,20}(?:\.\d{1,20})?(?:[eE]-\d{1,3})?")
_ERROR_RATES = {"Effective BER": "effective_ber", "Symbol BER": "symbol_ber"}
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


def add_error_rate(gpu: GpuStatus, link: int | None, label: str, said: str) -> bool:
    """Whether this is a bit-error rate that is kept. The rates before correction are not."""
    if label not in _ERROR_RATES or not _ERROR_RATE.fullmatch(said):
        return False
    gpu.error_rates.setdefault(link, {})[_ERROR_RATES[label]] = printed_rate(said)
    gpu.links_implied = True
    return True


class SmiNvlink(Parser):
    opening = r"GPU \d{1,3}: .{1,80}\(UUID"

    def start(self) -> None:
        self._gpu: GpuStatus | None = None
        self._rates: Rates | None = None
        self._counters: Counters | None = None
        self._cut = False
        self._is_bare = False
        """Whether nothing has followed the GPU's heading, as in `nvidia-smi -L`."""
        self._with_mig: set[int] = set()

    def feed(self, line: str) -> bool:
        line = squeezed(line)
        if heading := _GPU.match(line):
            self.finish()
            gpu = self.found.machines.gpu(self.source, int(heading[1]), heading[3])
            self.found.gpu_lists[self.source].add(gpu.index, heading[2])
            if self._gpu and self._rates:
                self._gpu.listed_whole = not self._cut and gpu.index > self._gpu.index
            gpu.name, gpu.numbered = heading[2], True
            self._gpu, self._rates, self._counters, self._cut = gpu, None, None, False
            self._is_bare = True
            return True
        was_bare, self._is_bare = self._is_bare, False
        if self._gpu is None:
            return False
        if link := _LINK.match(line):
            self._read_link(self._gpu, int(link[1]), link[2])
        elif was_bare and MIG_DEVICE.match(line):
            add_mig_mode(self, self._gpu, enabled=True)
            self._with_mig.add(id(self._gpu))
            return False  # Mig reads it too.
        elif _ALL_DOWN in line.lower():
            self._rates = begin(self._gpu.rates, {})
        else:
            self._is_bare = was_bare
            self.finish()
            self._cut = True
            return False
        return True

    def finish(self) -> None:
        """Ends a GPU's entry. One that is listed without its earlier MIG devices has lost them."""
        if self._gpu and self._is_bare and id(self._gpu) in self._with_mig:
            add_mig_mode(self, self._gpu, enabled=False)
        self._is_bare = False

    def _read_link(self, gpu: GpuStatus, link: int, said: str) -> None:
        label, _, value = said.partition(": ")
        rate, word = _RATE.match(said), said.strip("<>").lower()
        if add_error_rate(gpu, link, label, value):
            return
        if far_end := _FAR_END.match(said):
            gpu.far_ends[link] = far_end[1]
        elif counter := _COUNTER.fullmatch(said):
            if self._counters is None:
                self._counters = begin(gpu.counters, {})
            add_counter(self._counters, link, counter[1], int(counter[2]))
        elif rate or word in ("inactive", "active", "sleep"):
            if self._rates is None:
                self._rates, gpu.listed_whole = begin(gpu.rates, {}), False
            self._rates[link] = float(rate[1]) if rate else DOWN if word == "inactive" else UP
