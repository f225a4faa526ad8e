"""MSCCL++'s packet allreduce, from its built-in algorithms."""

import os

import torch

from commval.units import MIB
from commval_workloads.errors import CapabilityMissing, DeviceError
from commval_workloads.libraries.base import Peers
from commval_workloads.libraries.lookup import find

_ALGORITHM = "default_allreduce_packet"
_LEAST_SCRATCH_BYTES = 128 * MIB
_SCRATCH_PER_BYTE = 16  # two halves, each of three copies as packets, which are half flags


class MscclppAllreduce:
    def __init__(self, dtype: torch.dtype, ranks: int, most_bytes: int) -> None:
        os.environ.setdefault("MSCCLPP_SOCKET_IFNAME", "lo")  # Its groups lie within a node.
        self._dtype, self._most_bytes = dtype, most_bytes
        self._connect = find("mscclpp", "CommGroup", "mpi_comm")
        self._allocate = find("mscclpp", "RawGpuBuffer")
        self._format = find("mscclpp", f"DataType.{str(dtype).removeprefix('torch.')}")
        self._sum = find("mscclpp", "ReduceOp.SUM")
        self._builder = find("mscclpp.ext", "AlgorithmCollectionBuilder")
        build = "AlgorithmCollectionBuilder.build_default_algorithms"
        find("mscclpp.ext", build, "scratch_buffer", "scratch_buffer_size", "rank")
        buffers = "input_buffer", "output_buffer", "input_size", "output_size"
        find("mscclpp", "Algorithm.execute", "comm", *buffers, "dtype", "op", "stream")

    def compile(self) -> None:
        """Its built-in algorithms come compiled."""

    def open(self, peers: Peers) -> None:
        self._group = self._connect(mpi_comm=peers.mpi.comm)
        nbytes = max(_LEAST_SCRATCH_BYTES, _SCRATCH_PER_BYTE * self._most_bytes)
        self._scratch = self._allocate(nbytes)
        algorithms = self._builder().build_default_algorithms(
            scratch_buffer=self._scratch.data(), scratch_buffer_size=nbytes, rank=peers.mpi.rank
        )
        by_name = {algorithm.name: algorithm for algorithm in algorithms}
        if _ALGORITHM not in by_name:
            raise CapabilityMissing(f"this mscclpp has no {_ALGORITHM}")
        self._algorithm = by_name[_ALGORITHM]
        elements = self._most_bytes // self._dtype.itemsize
        # It connects on first use.
        self.allreduce(*torch.zeros(2, elements, dtype=self._dtype, device=peers.device))

    def allreduce(self, output: torch.Tensor, source: torch.Tensor) -> None:
        status = self._algorithm.execute(
            comm=self._group.communicator,
            input_buffer=source.data_ptr(),
            output_buffer=output.data_ptr(),
            input_size=source.nbytes,
            output_size=output.nbytes,
            dtype=self._format,
            op=self._sum,
            stream=torch.cuda.current_stream().cuda_stream,
        )
        if int(getattr(status, "value", status)):
            raise DeviceError(f"mscclpp's {_ALGORITHM} returned {status}")
