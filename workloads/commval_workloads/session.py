"""One rank's part in a run. Every method is collective over the world."""

from __future__ import annotations

import secrets
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from importlib import import_module
from typing import TYPE_CHECKING

import torch

import commval
from commval.api.model import HandleType, WorkloadType
from commval.catalogue.case import Case
from commval.catalogue.plan import Plan, WorkloadPlan
from commval.drill import Drill
from commval.evidence.model import CaseResult, GpuHealth, RankInfo
from commval_workloads.backends.base import Backend, BackendOptions, Handle
from commval_workloads.backends.bootstrap import together
from commval_workloads.backends.hosts import throttled_periods
from commval_workloads.collectives import CollectiveLibrary
from commval_workloads.context import Context, Rig
from commval_workloads.drills import DataPath
from commval_workloads.errors import CapabilityMissing, SetupError
from commval_workloads.groups import MpiGroup
from commval_workloads.progress import Progress
from commval_workloads.results import combine
from commval_workloads.workloads import WORKLOADS

if TYPE_CHECKING:
    from mpi4py import MPI

# The ranks' own deadlines are a backstop. The supervisor's comes first, as it sees all of them.
# A kernel's timeout names the absent rank, so it falls while the supervisor is still listening.
_DEVICE_GRACE_S = 2
_LIBRARY_GRACE_S = 120


class Session:
    """Call `identify` first. After an exception the ranks are out of step: report it and abort.

    `drill` is this rank's own, and None on all others.
    """

    def __init__(
        self,
        plan: Plan,
        comm: MPI.Comm,
        node: str,
        drill: Drill | None,
        progress: Progress,
        open_backend: Callable[[BackendOptions], Backend] | None = None,
    ) -> None:
        self._plan = plan
        self._world = MpiGroup(comm)
        self._node = node
        self._drill = drill
        self._progress = progress
        self._open_backend = open_backend or self._open_planned_backend
        self._opened: Rig | None = None
        self._cases_run = 0

    def identify(self) -> list[RankInfo]:
        self._set_up("find the other ranks")
        nodes, drills = zip(*self._world.allgather((self._node, bool(self._drill))), strict=True)
        _require_even_nodes(nodes)
        self._opened = self._open_rig(nodes)
        info = self._rig.backend.identify()
        info.versions = _versions() | info.versions
        info.drill = any(drills)
        return self._world.allgather(info)

    def wait_for_fabric(self) -> None:
        self._set_up("wait for the fabric")
        if self._rig.handle == "fabric":
            self._rig.backend.wait_for_fabric(self._plan.fabric_wait_seconds)

    def health(self) -> list[GpuHealth]:
        self._progress.step(WorkloadType.FABRIC_HEALTH, "", "read NVML", moving=False)
        reading = self._rig.backend.health()
        self._progress.waiting()
        return [each for each in self._world.allgather(reading) if each is not None]

    def run(self, workload: WorkloadPlan) -> Iterator[CaseResult]:
        """Iterate on every rank. Rank 0 gets a result for each case that is applicable."""
        for case in workload.cases:
            if case.not_applicable is None:
                result = self._run_case(workload.type, case)
                if result is not None:
                    yield result

    def close(self) -> None:
        if self._opened is None:
            return
        self._set_up("shut down")
        self._world.barrier()
        rig, self._opened = self._opened, None
        rig.library.close()
        rig.backend.close()

    @property
    def _rig(self) -> Rig:
        if self._opened is None:
            raise RuntimeError("the session is not open: call identify() first")
        return self._opened

    def _set_up(self, name: str) -> None:
        self._progress.step("", "", name, moving=False)
        self._progress.waiting()

    def _open_planned_backend(self, options: BackendOptions) -> Backend:
        name = self._plan.backend
        try:
            module = import_module(f"commval_workloads.backends.{name}")
        except ImportError as error:
            raise SetupError(f"{error}: install commval[{name}] for the {name} backend") from error
        backend: Backend = module.open_backend(options)
        return backend

    def _open_rig(self, nodes: tuple[str, ...]) -> Rig:
        plan, world = self._plan, self._world
        options = BackendOptions(
            world=world,
            nodes=nodes,
            local_rank=nodes[: world.rank].count(self._node),
            local_size=nodes.count(self._node),
            share_gpu=plan.share_gpu,
            device_timeout_s=plan.stall_seconds + _DEVICE_GRACE_S,
            one_clique=plan.one_clique,
        )

        def open_backend() -> Backend:
            try:
                return self._open_backend(options)
            finally:
                self._progress.waiting()

        self._progress.step("", "", "open the device", moving=False)
        backend = together(world, open_backend)
        timeout_s = plan.stall_seconds + _LIBRARY_GRACE_S
        return Rig(
            world=world,
            backend=backend,
            library=CollectiveLibrary(world, backend.collective_library, backend.device, timeout_s),
            handle=_handle(plan.handle_type, nodes),
            data_path=DataPath(self._drill),
            progress=self._progress,
            run_seed=world.broadcast(secrets.randbits(64)),
        )

    def _run_case(self, workload: WorkloadType, case: Case) -> CaseResult | None:
        self._cases_run += 1
        throttled_before, unsupported = throttled_periods(), None
        with ExitStack() as cleanup:
            context = Context(self._rig, workload, case, self._cases_run, cleanup)
            try:
                WORKLOADS[workload](context)
            except CapabilityMissing as missing:
                unsupported = str(missing)
            context.barrier()
            context.step("release memory")
        context.account.throttled = throttled_periods() > throttled_before
        context.wait_for_peers()
        accounts = self._world.gather(context.account)
        if accounts is None:
            return None
        result = combine(case, accounts)
        if unsupported is not None:
            # Whatever went wrong before the case had to stop still counts.
            return CaseResult(name=case.name, unsupported=unsupported, mismatches=result.mismatches)
        return result


def _require_even_nodes(nodes: tuple[str, ...]) -> None:
    counts = Counter(nodes)
    usual = Counter(counts.values()).most_common(1)[0][0]
    if odd := [f"{node} has {count}" for node, count in counts.items() if count != usual]:
        example = next(node for node, count in counts.items() if count == usual)
        raise SetupError(
            f"every node needs the same number of ranks: {example} has {usual}, {', '.join(odd)}"
        )


def _handle(asked: HandleType, nodes: tuple[str, ...]) -> Handle:
    across_nodes = len(set(nodes)) > 1
    wants_fabric = across_nodes if asked is HandleType.AUTO else asked is HandleType.FABRIC
    return "fabric" if wants_fabric else "posix"


def _versions() -> dict[str, str]:
    from mpi4py import MPI  # importing it starts MPI, which is the caller's to do

    vendor, release = MPI.get_vendor()
    return {
        "commval": commval.__version__,
        "torch": str(torch.__version__),
        "mpi": f"{vendor} {'.'.join(map(str, release))}",
    }
