"""Measures commval on a GPU, beside the driver and the stock tools. Exits 1 on a missed target."""

import argparse
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

import torch

from benchmarks.gpu import heat, host, kernels, libraries, peers
from benchmarks.gpu.stream_ranks import StreamRanks, start_cuda
from commval_workloads.errors import SetupError


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--nvbandwidth", type=Path, help="the nvbandwidth binary")
    parser.add_argument("--nccl-tests", type=Path, help="all_reduce_perf, built with MPI=1")
    arguments = parser.parse_args()
    try:
        gpus = start_cuda()
    except SetupError as error:
        parser.error(f"this machine has no GPU: {error}")
    print(f"{gpus} × {torch.cuda.get_device_name(0)}, torch {torch.__version__}")

    rig = StreamRanks()
    sources = [kernels.measure(rig), heat.measure()]
    if arguments.nvbandwidth:
        sources.append(peers.beside_nvbandwidth(arguments.nvbandwidth))
        sources.append(host.beside_nvbandwidth(arguments.nvbandwidth, gpus))
    else:
        print("Not measured: beside nvbandwidth (give --nvbandwidth)")
    if arguments.nccl_tests:
        sources.append(peers.beside_nccl_tests(arguments.nccl_tests, gpus))
    else:
        print("Not measured: beside nccl-tests (give --nccl-tests)")
    # Last, because it starts MPI in this process, whose children then cannot run mpirun.
    if find_spec("flashinfer"):
        sources.append(libraries.measure(rig))
    else:
        print("Not measured: beside FlashInfer (install flashinfer-python)")

    missed = False
    for row in chain(*sources):
        print(row, flush=True)
        missed |= not row.met
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())
