"""The jobs that are recorded: their shape, what goes wrong in each, and the right answer."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Fault = Literal[
    "sleep", "gil", "kill", "raise", "spin", "late", "size", "skip", "recv", "barrier"
]  # fmt: skip
TIMEOUT_S = 20
# Too large for NCCL's buffers, so that a send waits for its receiver.
LARGE = 1 << 22
_PROGRAMMING_ERRORS = {"raise", "size", "skip", "recv", "barrier"}


@dataclass(frozen=True)
class Scenario:
    what: str
    faults: Mapping[int, Fault] = field(default_factory=dict)
    tensor: int = 1
    data: int = 1
    pipeline: int = 1
    batched: bool = False
    """One forward, one backward through `batch_isend_irecv`, instead of `send` and `recv`."""
    elements: int = 4096
    healthy_steps: int = 3
    eager: bool = False
    """Passes `device_id`, so that communicators are made with their groups."""
    backend: Literal["nccl", "gloo"] = "nccl"
    dump: Literal["watchdog", "pipe", "pickle", "json"] = "watchdog"
    """`pipe` asks a running job. For the last two, each rank dumps itself."""
    torchrun: bool = False
    variables: Mapping[str, str] = field(default_factory=dict)

    @property
    def ranks(self) -> int:
        return self.tensor * self.data * self.pipeline

    def expected(self) -> dict[str, object]:
        causes = ["Unknown", "Job"] if self.faults else ["None"]
        if _PROGRAMMING_ERRORS & set(self.faults.values()):
            causes = ["Job"]
        return {"ranks": sorted(self.faults), "causes": causes, "what": self.what}


SCENARIOS = {
    "pipeline-sleep": Scenario(
        "Stage 2 of 4 slept; large send and recv", {2: "sleep"}, pipeline=4, elements=LARGE
    ),
    "batched-sleep": Scenario(
        "Stage 1 of 4 slept; large batches", {1: "sleep"}, pipeline=4, batched=True, elements=LARGE
    ),
    "pipeline-both-recv": Scenario(
        "Stage 1 called recv where it should send", {1: "recv"}, pipeline=4
    ),
    "pipeline-healthy": Scenario("Nothing; send and recv", pipeline=4, dump="pickle"),
    "batched-running": Scenario("Nothing; dumped mid-step", pipeline=4, batched=True, dump="pipe"),
    "gil": Scenario("Rank 2 held the GIL", {2: "gil"}, tensor=2, data=2),
    "killed-torchrun": Scenario(
        "Rank 2 got SIGKILL; one torchrun a tray, one console",
        {2: "kill"},
        tensor=2,
        data=2,
        torchrun=True,
        variables={"NCCL_DEBUG": "INFO"},
    ),
    "size": Scenario("Rank 2 reduced a larger tensor than its group", {2: "size"}, data=4),
    "gpu-stuck-timed": Scenario(
        "Rank 1's GPU spun in a kernel while its CPU queued on; timing enabled",
        {1: "spin"},
        tensor=2,
        data=2,
        variables={"TORCH_NCCL_ENABLE_TIMING": "1"},
    ),
    "gpu-stuck": Scenario(
        "Rank 1's GPU spun in a kernel while its CPU queued on", {1: "spin"}, tensor=2, data=2
    ),
    "killed": Scenario("Rank 3 got SIGKILL", {3: "kill"}, tensor=2, data=2),
    "exception": Scenario("Rank 1 raised in its data loader", {1: "raise"}, tensor=2, data=2),
    "skip": Scenario("Rank 1 skipped one allreduce of its pair", {1: "skip"}, tensor=2, data=2),
    "late-first": Scenario(
        "Rank 3 slept before its pair's first collective in a new group",
        {3: "late"},
        tensor=2,
        data=2,
    ),
    "wrapped": Scenario(
        "Rank 3 slept; 16 entries kept",
        {3: "sleep"},
        tensor=2,
        data=2,
        variables={"TORCH_FR_BUFFER_SIZE": "16"},
    ),
    "wrapped-ahead": Scenario(
        "Rank 2 slept; 4 entries kept, fewer than were queued",
        {2: "sleep"},
        tensor=2,
        data=2,
        variables={"TORCH_FR_BUFFER_SIZE": "4"},
    ),
    "two-faults": Scenario(
        "Rank 1 slept and rank 6 held the GIL", {1: "sleep", 6: "gil"}, tensor=2, data=2, pipeline=2
    ),
    "pipeline-barrier": Scenario(
        "Stage 2 called barrier where it should send", {2: "barrier"}, pipeline=4
    ),
    "pipeline-eager-sleep": Scenario(
        "Stage 1 of 4 slept; small send and recv on one communicator",
        {1: "sleep"},
        pipeline=4,
        eager=True,
    ),
    "pipeline-running": Scenario("Nothing; dumped mid-step", tensor=2, pipeline=2, dump="pipe"),
    "batched-healthy-json": Scenario("Nothing; JSON dumps", pipeline=4, batched=True, dump="json"),
    "batched-sleep-json": Scenario(
        "Rank 5 slept; small batches, JSON dumps taken before the timeout",
        {5: "sleep"},
        tensor=2,
        pipeline=4,
        batched=True,
        dump="json",
    ),
    "batched-timed": Scenario(
        "Stage 2 of 4 slept; small batches, timing enabled, 30 entries kept",
        {2: "sleep"},
        pipeline=4,
        batched=True,
        variables={"TORCH_NCCL_ENABLE_TIMING": "1", "TORCH_FR_BUFFER_SIZE": "30"},
    ),
    "skip-in-four": Scenario("Rank 2 skipped one allreduce of four ranks", {2: "skip"}, tensor=4),
    "gloo-healthy": Scenario("Nothing", tensor=2, data=2, backend="gloo", dump="pickle"),
    "gloo-sleep": Scenario(
        "Rank 2 slept", {2: "sleep"}, tensor=2, data=2, backend="gloo", dump="pickle"
    ),
}
