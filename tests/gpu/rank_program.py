"""What each process of test_processes.py runs under mpirun: the kernels on the real backend."""

import json
import socket
import sys
from contextlib import closing
from functools import partial

import torch
from mpi4py import MPI

from commval_workloads.backends.base import BackendOptions
from commval_workloads.backends.cuda import compiler, open_backend
from commval_workloads.backends.cuda.data import DataKernels
from commval_workloads.backends.cuda.launch import Modules
from commval_workloads.errors import CapabilityMissing, DeviceTimeout
from commval_workloads.groups import MpiGroup
from tests.gpu.exercises import Experts, Multimem, Nvls, OneShot, TwoShot, run


def main(rounds):
    world, host = MpiGroup(MPI.COMM_WORLD), MPI.COMM_WORLD.Split_type(MPI.COMM_TYPE_SHARED)
    nodes = world.allgather(socket.gethostname())
    shared = host.size > torch.cuda.device_count()
    backend = open_backend(BackendOptions(world, nodes, host.rank, host.size, shared, 3.0))
    handle = "fabric" if len(set(nodes)) > 1 else "posix"
    data = DataKernels(Modules(backend.device).get(compiler.DATA))

    def seat(kind):
        team = backend.team(world, handle, kind.program, kind.window_bytes(world.size))
        exercise = kind(team, world.rank, data)
        world.barrier()
        return exercise

    def wrong_items(kind):
        exercise = seat(kind)
        eager = partial(run, exercise)
        graph = backend.capture(eager)
        world.barrier()
        for seed, launch in enumerate([eager] * rounds + [graph.replay] * rounds):
            exercise.prepare(seed)
            launch()
            exercise.verify(seed)
        backend.synchronize()
        world.barrier()
        with closing(exercise.team):
            return exercise.wrong_items()

    def blamed_when_rank_one_stays_away():
        exercise = seat(TwoShot)
        if world.rank != 1:
            run(exercise)
        try:
            backend.synchronize()
        except DeviceTimeout as error:
            return error.ranks
        return None

    results = {}
    with closing(backend):
        for kind in (OneShot, TwoShot, Nvls, Experts, Multimem):
            try:
                if kind is Multimem:
                    backend.require_multicast(world)
                results[kind.__name__] = world.gather(wrong_items(kind))
            except CapabilityMissing as error:
                results[kind.__name__] = str(error)
        results["blamed"] = world.gather(blamed_when_rank_one_stays_away())
        results["gpus"] = world.gather(backend.identify().gpu.model_dump(mode="json"))
        results["health"] = world.gather(backend.health().model_dump(mode="json"))
        world.barrier()
    if world.rank == 0:
        print("RESULTS", json.dumps(results))


if __name__ == "__main__":
    main(int(sys.argv[1]))
