"""MIG mode, wherever `nvidia-smi` shows it. Links that it may have turned off are no fault."""

import re

from commval.importers.input.fields import squeezed
from commval.importers.parser import Parser
from commval.importers.status.machines import A100_LINKS, DOWN, GpuStatus

MIG_DEVICE = re.compile(r"MIG \d+[cg]\.")
_DEVICES = rf"{MIG_DEVICE.pattern}|\| MIG devices:|MIG Device\s*$"
_A800_LINKS = 8
_GPUS_OF_A_MESH = 4
_LINKS_TO_A_PEER = A100_LINKS // (_GPUS_OF_A_MESH - 1)


def add_mig_mode(parser: Parser, gpu: GpuStatus, *, enabled: bool) -> None:
    """Keeps a GPU's MIG mode. If it changes, nothing shows in which mode its links were read."""
    if gpu.has_mig is (not enabled):
        parser.found.failures.add_gap(
            f"MIG was turned on or off between two dumps of {parser.source.in_words}.",
            "Give only the dumps from after the change.",
        )
    gpu.has_mig = gpu.has_mig or enabled


def _may_be_ampere(gpu: GpuStatus) -> bool:
    """DCGM names no model, but shows a later one by its links."""
    links = max(gpu.links_fitted, max(gpu.by_dcgm, default=0) + 1)
    return gpu.is_ampere or (not gpu.name and links <= A100_LINKS)


class Mig(Parser):
    opening = f"MIG Mode|{_DEVICES}"

    def start(self) -> None:
        self._previous = ""
        self._is_on = False
        """For some GPU of the host, though the file may not show which."""

    def feed(self, line: str) -> bool:
        line = squeezed(line)
        is_enabled = (self._previous, line) == ("MIG Mode", "Current : Enabled")
        self._is_on |= is_enabled or bool(re.match(_DEVICES, line))
        self._previous = line
        return False

    def finish(self) -> None:
        gpus = self.found.machines.gpus_of(self.source)
        with_mig = sum(bool(gpu.has_mig) for gpu in gpus)
        if not (self._is_on or with_mig):
            return
        some_linked = any(gpu.up_in_matrix for gpu in gpus)
        # Without an NVSwitch, each GPU also loses its links to those in MIG mode.
        to_peers = _LINKS_TO_A_PEER * (with_mig or 1) if len(gpus) == _GPUS_OF_A_MESH else None
        for gpu in gpus:
            self._excuse_matrix(gpu, some_linked=some_linked)
            self._excuse_rates(gpu, to_peers)
            self._excuse_dcgm(gpu, to_peers)

    def _excuse_matrix(self, gpu: GpuStatus, *, some_linked: bool) -> None:
        """In `topo -m`, a GPU in MIG mode reaches no peer, and its peers do not reach it."""
        if gpu.up_in_matrix == 0 and not (gpu.has_mig is False and some_linked):
            gpu.up_in_matrix = None
            if not gpu.has_mig:
                self._doubt(gpu)

    def _excuse_rates(self, gpu: GpuStatus, to_peers: int | None) -> None:
        if not (gpu.is_ampere and gpu.rates) or gpu.has_mig:
            return
        rates = list(gpu.rates[-1].values())
        all_down = all(rate == DOWN for rate in rates)
        if (all_down and gpu.has_mig is None) or rates.count(DOWN) == to_peers:
            gpu.rates = []
            self._doubt(gpu)

    def _excuse_dcgm(self, gpu: GpuStatus, to_peers: int | None) -> None:
        if not _may_be_ampere(gpu) or (gpu.has_mig and gpu.is_ampere):
            return
        down, some_up = gpu.down_by_dcgm, gpu.up_by_dcgm or any(gpu.by_dcgm.values())
        all_down = down in (_A800_LINKS, A100_LINKS) and not some_up
        if (all_down and gpu.has_mig is not False) or down == to_peers:
            gpu.by_dcgm, gpu.up_by_dcgm = {}, None
            self._doubt(gpu)

    def _doubt(self, gpu: GpuStatus) -> None:
        self.found.failures.add_gap(
            f"The file shows GPU {gpu.index} on {self.source.in_words} short of NVLinks, "
            "and not whether MIG is the reason.",
            "Analyze nvidia-smi -q and nvidia-smi nvlink --status from that host. If it has "
            "no NVSwitch, turn MIG off first.",
        )
