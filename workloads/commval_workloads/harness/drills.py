"""Faults put into one rank's data path on purpose. Only their symptoms reach the evidence."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import NoReturn

import torch

from commval.drill import Drill, DrillKind

# The top exponent bit: a flip of any lower one could be rounded out of a sum.
_FLIPPED_BIT = 0x40
_STAGING_BYTES = 64 << 20
_LINK_XID, _PEER_XID = 149, 145
_CULPRIT_DELAY_S = 1.0  # A real one need not be the first to speak either.


class DataPath:
    """The points where a drill can act. Without a drill, each does nothing."""

    def __init__(
        self, drill: Drill | None, log_xid: Callable[[int], None], *, link_drops: bool
    ) -> None:
        """`link_drops`: whether any rank has the linkdown drill, which ends them all."""
        self._log_xid = log_xid
        self._link_drops = link_drops
        self._kind = drill and drill.kind
        self._factor = drill.factor if drill and drill.kind is DrillKind.SLOW else 1.0

    def enter_transfer(self) -> None:
        if self._link_drops:
            self._lose_link()
        if self._kind is DrillKind.CRASH:
            os.kill(os.getpid(), signal.SIGKILL)
        if self._kind is DrillKind.HANG:
            threading.Event().wait()

    def send(self, data: torch.Tensor, pieces: int = 1) -> None:
        """`data` is about to leave this rank, in equal pieces that may part ways."""
        if self._kind is DrillKind.BITFLIP and data.numel():
            top_byte = data.element_size() - 1
            data.view(pieces, -1).view(torch.uint8)[:, top_byte].bitwise_xor_(_FLIPPED_BIT)

    def repeat(self, copy: Callable[[int], None], nbytes: int) -> None:
        """After a copy of `nbytes`: `copy(n)` copies up to that many again."""
        extra = int(nbytes * (self._factor - 1))
        while (part := min(extra, nbytes) // 16 * 16) > 0:
            copy(part)
            extra -= part

    def delay(self, data: torch.Tensor) -> None:
        """Before a collective, which one rank cannot repeat alone: copy its data over and over."""
        if self._kind is not DrillKind.SLOW or not data.numel():
            return
        flat = data.view(-1).view(torch.uint8)

        def stage(nbytes: int) -> None:
            for part in torch.split(flat[:nbytes], _STAGING_BYTES):
                part.clone()

        self.repeat(stage, len(flat))

    def stretch(self, seconds: float) -> None:
        """After a send that took this long. Copies in memory are too fast to slow a network."""
        if self._kind is DrillKind.SLOW:
            time.sleep(seconds * (self._factor - 1))

    def _lose_link(self) -> NoReturn:
        if self._kind is DrillKind.LINKDOWN:
            time.sleep(_CULPRIT_DELAY_S)
        self._log_xid(_LINK_XID if self._kind is DrillKind.LINKDOWN else _PEER_XID)
        print("CUDA error: uncorrectable NVLink error (a drill)", file=sys.stderr, flush=True)
        os._exit(1)
