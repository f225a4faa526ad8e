"""What each process of test_processes.py runs under mpirun: the kernels on the real backend."""

import json
import os
import sys
from contextlib import closing
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import torch
from mpi4py import MPI

from commval.catalogue.plan import build_plan
from commval.loading.loader import parse_spec
from commval_workloads.backends.base import BackendOptions
from commval_workloads.backends.cuda import compiler
from commval_workloads.backends.cuda.backend import CudaBackend
from commval_workloads.backends.cuda.data import DataKernels
from commval_workloads.backends.cuda.kernels import NvlsAllreduce
from commval_workloads.backends.cuda.launch import Modules
from commval_workloads.backends.cuda.monitor import CudaMonitor
from commval_workloads.errors import CapabilityMissing, DeviceTimeout
from commval_workloads.harness.groups import MpiGroup
from commval_workloads.session import Session
from tests.gpu.exercises import Experts, Multimem, Nvls, OneShot, TwoShot, run


class PeerLoopBackend(CudaBackend):
    def multicast_pool(self, group, handle, nbytes):
        return NvlsAllreduce(self.team(group, handle, compiler.NVLS_PEER_LOOP, nbytes), handle)


def nvls_cases(world, node, shared):
    """The workload's own code, which a machine without multicast would never reach."""
    spec = parse_spec(
        {"workloads": [{"type": "nvls-allreduce", "sizes": ["1Mi"], "iterations": 2}]}
    )
    plan = build_plan(spec, group="test", nodes=[node], ranks_per_node=world.size, share_gpu=shared)
    workload = plan.workloads[-1]
    workload.cases = [case for case in workload.cases if case.own_kernel]
    with closing(
        Session(plan, MPI.COMM_WORLD, node, None, Mock(), Mock(), PeerLoopBackend)
    ) as session:
        session.identify()
        session.open()
        return [result.model_dump(mode="json") for result in session.run(workload)]


class Connections:
    """A `Progress` that notes the steps in which NCCL logs a new channel."""

    def __init__(self):
        self.steps, self._step, self._seen = set(), "", set()

    def step(self, workload, case, name, **_):
        log = Path(os.environ.get("NCCL_DEBUG_FILE", "/absent"))
        lines = log.read_text().splitlines() if log.exists() else []
        if new := {line for line in lines if " via " in line} - self._seen:
            self._seen |= new
            self.steps.add(self._step)
        self._step = name

    def waiting(self):
        pass


def steps_that_connect(world, node, shared):
    collectives = ["allreduce", "allgather", "sendrecv", "alltoall"]
    sweep = {"type": "allreduce", "collectives": collectives, "sizes": ["1Ki", "16Mi"]}
    spec = parse_spec({"profile": "quick", "workloads": [sweep | {"iterations": 1}]})
    plan = build_plan(spec, group="test", nodes=[node], ranks_per_node=world.size, share_gpu=shared)
    progress = Connections()
    with closing(Session(plan, MPI.COMM_WORLD, node, None, progress, Mock())) as session:
        session.identify()
        session.open()
        list(session.run(plan.workloads[-1]))
    return world.gather(sorted(progress.steps))


def pairs_made_twice(world, node, shared):
    """NCCL will not free a communicator while a graph still holds it."""
    custom = {"type": "custom-allreduce", "sizes": ["1Ki"], "modes": ["graph"], "iterations": 1}
    spec = parse_spec({"profile": "quick", "workloads": [custom]})
    plan = build_plan(spec, group="test", nodes=[node], ranks_per_node=world.size, share_gpu=shared)
    workload = plan.workloads[-1]
    workload.cases = [workload.cases[0].model_copy(update={"group_size": 2})]
    with closing(Session(plan, MPI.COMM_WORLD, node, None, Mock(), Mock())) as session:
        session.identify()
        session.open()
        results = [result for _ in range(2) for result in session.run(workload)]
        left = len(torch.distributed.distributed_c10d._world.pg_names)
    return {"right": [each.checked and not each.mismatches for each in results], "left": left}


def main(rounds):
    world = MpiGroup(MPI.COMM_WORLD)
    nodes, shared = ["here"] * world.size, world.size > torch.cuda.device_count()
    options = BackendOptions(world, nodes, world.rank, world.size, shared, 3.0)
    monitor = CudaMonitor(options, Mock())
    foreseen = monitor.identify()
    monitor.attach()
    backend = CudaBackend(options)
    data = DataKernels(Modules(backend.device).get(compiler.DATA))

    def seat(kind):
        team = backend.team(world, "posix", kind.program, kind.window_bytes(world.size))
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
    with closing(monitor), closing(backend):
        for kind in (OneShot, TwoShot, Nvls, Experts, Multimem):
            try:
                if kind is Multimem:
                    backend.require_multicast(world)
                results[kind.__name__] = world.gather(wrong_items(kind))
            except CapabilityMissing as error:
                results[kind.__name__] = str(error)
        results["blamed"] = world.gather(blamed_when_rank_one_stays_away())
        results["gpus"] = world.gather(monitor.identify().gpu.model_dump(mode="json"))
        results["foreseen"] = world.gather(foreseen.gpu.model_dump(mode="json"))
        results["health"] = world.gather(monitor.health().model_dump(mode="json"))
        world.barrier()
    results["nvls cases"] = nvls_cases(world, nodes[0], shared)
    results["steps that connected"] = steps_that_connect(world, nodes[0], shared)
    results["pairs"] = pairs_made_twice(world, nodes[0], shared)
    if world.rank == 0:
        print("RESULTS", json.dumps(results))


if __name__ == "__main__":
    main(int(sys.argv[1]))
