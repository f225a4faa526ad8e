"""One rank of a small training job: `python -m lab.jobs.train SCENARIO FOLDER`.

It runs healthy steps, waits for FOLDER/go, and runs the step in which the scenario's faults happen.
"""

import ctypes
import importlib
import os
import signal
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.rendezvous import rendezvous

from lab.jobs.scenarios import SCENARIOS, TIMEOUT_S, Fault, Scenario

MICROBATCHES = 4
STALL_S = 90
# About 40 s at 2 GHz: past the dump, and bounded.
SPIN_CYCLES = 80 * 10**9


class Trainer:
    def __init__(self, scenario: Scenario, rank: int, device: torch.device) -> None:
        self.scenario, self.rank = scenario, rank
        self.fault: Fault | None = None
        shape = (scenario.pipeline, scenario.data, scenario.tensor)
        self.grid = torch.arange(scenario.ranks).reshape(shape)
        self.tensor = self.group(2, "tensor_parallel")
        self.data = self.group(1, "data_parallel")
        self.pipeline = self.group(0, "pipeline_parallel")
        self.evaluation = self.group(2, "evaluation") if self.evaluates else None
        stride = scenario.tensor * scenario.data
        self.stage = rank // stride
        self.before = rank - stride if self.stage else None
        self.after = rank + stride if self.stage < scenario.pipeline - 1 else None
        self.outgoing, self.incoming = torch.zeros(2, scenario.elements, device=device)
        self.hidden, self.gradients, self.larger, self.loss = (
            torch.zeros(size, device=device) for size in (2048, 8192, 1 << 20, 1)
        )

    @property
    def evaluates(self) -> bool:
        return "late" in self.scenario.faults.values()

    def group(self, axis: int, name: str) -> Any:
        if (size := self.grid.shape[axis]) == 1:
            return None
        members = self.grid.movedim(axis, -1).reshape(-1, size).tolist()
        timeout = timedelta(seconds=TIMEOUT_S)
        groups = [dist.new_group(each, timeout, group_desc=name) for each in members]
        return next(group for group, each in zip(groups, members, strict=True) if self.rank in each)

    def strikes(self, fault: Fault) -> bool:
        """Whether this fault happens now. Each does once."""
        if self.fault != fault:
            return False
        self.fault = None
        return True

    def load_batch(self) -> None:
        if self.strikes("sleep"):
            time.sleep(STALL_S)
        if self.strikes("gil"):
            ctypes.PyDLL(None).sleep(STALL_S)
        if self.strikes("kill"):
            os.kill(os.getpid(), signal.SIGKILL)
        if self.strikes("raise"):
            raise ValueError("shard 17 has a record without a label")
        if self.strikes("spin"):
            torch.cuda._sleep(SPIN_CYCLES)  # type: ignore[no-untyped-call]

    def layer(self) -> None:
        if self.tensor and not self.strikes("skip"):
            dist.all_reduce(self.hidden, group=self.tensor)

    def exchange(self, to: int | None = None, source: int | None = None) -> None:
        if to is not None and self.strikes("recv"):
            to, source = None, to
        if to is not None and self.strikes("barrier"):
            dist.barrier()
            return
        calls = [(dist.isend, self.outgoing, to), (dist.irecv, self.incoming, source)]
        if self.scenario.batched:
            batch = [dist.P2POp(*call, self.pipeline) for call in calls if call[2] is not None]
            for work in dist.batch_isend_irecv(batch) if batch else []:
                work.wait()
        elif to is not None:
            dist.send(self.outgoing, to, self.pipeline)
        elif source is not None:
            dist.recv(self.incoming, source, self.pipeline)

    def all_forward_all_backward(self) -> None:
        for source, to in ((self.before, self.after), (self.after, self.before)):
            for _ in range(2):
                self.exchange(source=source)
                self.layer()
                self.exchange(to=to)

    def one_forward_one_backward(self) -> None:
        warm_up = self.scenario.pipeline - self.stage - 1
        for _ in range(warm_up):
            self.exchange(source=self.before)
            self.layer()
            self.exchange(to=self.after)
        self.exchange(source=self.before)
        for left in reversed(range(MICROBATCHES - warm_up)):
            self.layer()
            self.exchange(to=self.after, source=self.after)
            self.layer()
            self.exchange(to=self.before, source=self.before if left else None)
        for _ in range(warm_up):
            self.exchange(source=self.after)
            self.layer()
            self.exchange(to=self.before)

    def evaluate(self) -> None:
        if self.strikes("late"):
            time.sleep(STALL_S)
        dist.all_reduce(self.loss, group=self.evaluation)

    def step(self, number: int) -> None:
        self.load_batch()
        if self.scenario.batched:
            self.one_forward_one_backward()
        else:
            self.all_forward_all_backward()
        if self.data:
            dist.all_reduce(
                self.larger if self.strikes("size") else self.gradients, group=self.data
            )
        if self.evaluates and number == self.scenario.healthy_steps:
            self.evaluate()
        dist.all_reduce(self.loss)
        loss = self.loss.item()
        if self.rank == 0:
            print(f"step {number} loss {loss:.3f}", flush=True)


def dump(scenario: Scenario, folder: Path, rank: int) -> None:
    recorder = "fr" if scenario.backend == "gloo" else "nccl"
    call, suffix = ("_json", ".json") if scenario.dump == "json" else ("", "")
    trace = getattr(torch._C._distributed_c10d, f"_dump_{recorder}_trace{call}")()
    (folder / f"trace_{rank}{suffix}").write_bytes(trace)


def join(scenario: Scenario) -> Trainer:
    device = torch.device("cuda:0" if scenario.backend == "nccl" else "cpu")
    # The first stack in a dump imports this, which on a busy machine outlasts the dump's wait.
    importlib.import_module("torch._inductor.codecache")
    torch.zeros(1, device=device)
    store, rank, size = next(rendezvous("env://", timeout=timedelta(minutes=2)))
    dist.init_process_group(
        scenario.backend,
        store=store,
        rank=rank,
        world_size=size,
        timeout=timedelta(seconds=TIMEOUT_S),
        device_id=device if scenario.eager else None,
    )
    return Trainer(scenario, rank, device)


def main(scenario: Scenario, folder: Path) -> None:
    trainer = join(scenario)
    for number in range(scenario.healthy_steps):
        trainer.step(number)
    (folder / f"ready-{trainer.rank}").touch()
    while not (folder / "go").exists():
        time.sleep(0.05)
    if scenario.dump in ("pickle", "json"):
        # Gloo's waiting ranks dump as they fail, so only its sleeper lasts until this.
        delay = TIMEOUT_S + 2 if scenario.backend == "gloo" else TIMEOUT_S - 5
        timer = threading.Timer(delay, dump, (scenario, folder, trainer.rank))
        timer.daemon = True
        timer.start()
    trainer.fault = scenario.faults.get(trainer.rank)
    try:
        if scenario.faults or scenario.dump == "pipe":
            for number in range(scenario.healthy_steps, 1000):
                trainer.step(number)
        else:
            time.sleep(TIMEOUT_S - 8)  # for the RAS queries
    finally:
        if scenario.dump in ("pickle", "json"):
            dump(scenario, folder, trainer.rank)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(SCENARIOS[sys.argv[1]], Path(sys.argv[2]))
