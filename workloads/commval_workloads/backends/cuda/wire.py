"""NCCL's sends and receives, on the world's communicator.

Only there does NCCL see all of a node's GPUs, and so deal the NICs out among them as in a job.
"""

from collections.abc import Callable, Collection

import torch
import torch.distributed as dist

from commval.evidence.nccl_nics import NicPath
from commval.evidence.network import Port
from commval_workloads.backends.ports import PortWatch, rdma_ports


class NcclWire:
    def __init__(
        self,
        device: torch.device,
        synchronize: Callable[[], None],
        path_to: Callable[[Collection[int]], NicPath],
    ) -> None:
        self._synchronize = synchronize
        self._path_to = path_to
        self._probe = torch.zeros(2, 16, dtype=torch.uint8, device=device)
        self._partners: set[int] = set()
        self._watch = PortWatch(rdma_ports)

    def connect(self, peer: int) -> None:
        if peer not in self._partners:
            self._partners.add(peer)
            outgoing, incoming = self._probe
            self._run(
                dist.P2POp(dist.isend, outgoing, peer), dist.P2POp(dist.irecv, incoming, peer)
            )

    def send(self, data: torch.Tensor, peer: int) -> None:
        self._run(dist.P2POp(dist.isend, data, peer))

    def receive(self, data: torch.Tensor, peer: int) -> None:
        self._run(dist.P2POp(dist.irecv, data, peer))

    def path(self) -> NicPath:
        return self._path_to(self._partners)

    def ports(self) -> list[Port]:
        return self._watch.ports()

    def close(self) -> None:
        """The connections are the communicator's."""

    def _run(self, *operations: dist.P2POp) -> None:
        # Outside a batch, torch would make a communicator for the pair.
        for request in dist.batch_isend_irecv(list(operations)):
            request.wait()
        self._synchronize()
