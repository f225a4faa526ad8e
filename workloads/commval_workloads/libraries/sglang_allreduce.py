"""SGLang's custom allreduce, which is its default for small sums in a tensor-parallel group."""

from importlib import import_module

import torch

from commval_workloads.errors import CapabilityMissing
from commval_workloads.libraries.base import Peers
from commval_workloads.libraries.lookup import find
from commval_workloads.libraries.torch_allreduce import allow_shared_gpu

_MODULE = "sglang.srt.distributed.device_communicators.custom_all_reduce_v2"
_KERNELS = "sglang.kernels.ops.communication.all_reduce"


class SglangAllreduce:
    def __init__(self, dtype: torch.dtype, ranks: int, most_bytes: int) -> None:
        self._dtype, self._ranks, self._most_bytes = dtype, ranks, most_bytes
        self._create = find(_MODULE, "CustomAllReduceV2", "group", "device")
        for method in ("should_custom_ar", "custom_all_reduce"):
            find(_MODULE, f"CustomAllReduceV2.{method}")
        self._build_communicator = find(_KERNELS, "_init_communicator")
        self._build_kernels = find(_KERNELS, "get_all_reduce_module", "dtype", "world_size")

    def compile(self) -> None:
        self._build_communicator()
        self._build_kernels(self._dtype, self._ranks)

    def open(self, peers: Peers) -> None:
        allow_shared_gpu(peers)
        if peers.share_gpu:
            vars(import_module(_MODULE))["can_use_custom_all_reduce_v2"] = lambda **_: True
        self._communicator = self._create(group=peers.gloo, device=peers.device)
        elements = self._most_bytes // self._dtype.itemsize
        largest = torch.zeros(elements, dtype=self._dtype, device=peers.device)
        if not all(peers.mpi.allgather(self._communicator.should_custom_ar(largest))):
            raise CapabilityMissing(
                f"sglang would leave a sum of {self._most_bytes} bytes on these GPUs to NCCL"
            )
        self._communicator.custom_all_reduce(largest)  # It maps its memory on first use.

    def allreduce(self, output: torch.Tensor, source: torch.Tensor) -> None:
        output.copy_(self._communicator.custom_all_reduce(source))
