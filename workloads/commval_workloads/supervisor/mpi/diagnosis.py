"""Why a launch ended early: the one cause, told apart from all that followed from it."""

import re
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from commval.evidence.model import Fault, FaultKind
from commval.judge import match_signature
from commval.report.model import Verdict
from commval.words import some
from commval_workloads.control.position import Phase, Position
from commval_workloads.supervisor.mpi.watch import Watch

EXCERPT_CHARACTERS = 4000
_KILLED_RANK = re.compile(r"process\s+rank\s+(\d+)\s+with\s+PID.*?signal\s+(\d+)", re.DOTALL)


@dataclass(frozen=True)
class Diagnosis:
    fault: Fault
    workload: int
    """The index of the workload that it happened in, or NO_WORKLOAD."""
    traced: bool = False
    """Whether it is a hang or a GPU's failure whose source is known, so not worth meeting again."""


def diagnose(watch: Watch, lost: Mapping[str, str], mpirun_said: str | None) -> Diagnosis:
    """`lost` is why each lost node is thought so. `mpirun_said` is None unless it quit itself."""
    case = _Case(watch)
    return (
        case.lost_worker(lost)
        or case.failed_gpu()
        or case.death()
        or (case.mpirun_quit(mpirun_said) if mpirun_said is not None else case.frozen())
        or case.error()
        or case.stall()
    )


def out_of_time(watch: Watch, fault: Fault) -> Diagnosis:
    return _placed(fault, watch.hindmost)


def _placed(fault: Fault, position: Position) -> Diagnosis:
    where = {
        "case": position.case or None,
        "step": position.step or None,
        "transfer_began": position.moving,
    }
    return Diagnosis(fault.model_copy(update=where), position.workload)


def _blames_hardware(output: str) -> bool:
    signature = match_signature(output) if output else None
    return bool(
        signature and signature.points_at_reporter and signature.kind.verdict is Verdict.FAILED
    )


def _how_it_died(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    try:
        return f"was killed by {signal.Signals(-status).name}"
    except ValueError:
        return f"was killed by signal {-status}"


class _Case:
    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._world = watch.plan.world_size
        self._endings = list(watch.endings.values())
        echoing = watch.logged(echo=True)
        self._bystanders = set(echoing) if len(echoing) > 1 else set()
        self._own = [e for e in self._endings if e.is_own and e.rank not in self._bystanders]

    def lost_worker(self, lost: Mapping[str, str]) -> Diagnosis | None:
        if not lost:
            return None
        fault = Fault(
            kind=FaultKind.WORKER_LOST,
            message=f"Lost {some(list(lost))} mid-run: {next(iter(lost.values())).rstrip('.')}.",
            nodes=list(lost),
        )
        return _placed(fault, self._watch.hindmost)

    def failed_gpu(self) -> Diagnosis | None:
        """When a link drops, all ranks end in no telling order. Only their Xids differ."""
        watch = self._watch
        culprits = watch.logged(echo=False)
        ended = next((watch.endings[rank] for rank in culprits if rank in watch.endings), None)
        if not culprits or not (ended or set(watch.logged(echo=True)) - set(culprits)):
            return None
        if ended is None or ended.timed_out:
            kind, message = FaultKind.STALL, "The ranks got no further."
        elif ended.status is None:
            kind, message = FaultKind.ERROR, ended.message
        else:
            kind, message = FaultKind.EXIT, f"The process {_how_it_died(ended.status)}."
        shown = ended.rank if ended else culprits[0]
        ranks = culprits if len(culprits) < self._world else []
        log = watch.ranks[shown].tail or (ended.log if ended else "")
        return replace(self._about(kind, message, ranks, shown, log), traced=True)

    def death(self) -> Diagnosis | None:
        deaths = [end for end in self._own if end.status is not None]
        if not deaths:
            return None
        first = deaths[0]
        alike = sum(death.status == first.status for death in deaths)
        ranks = [first.rank] if alike < self._world else []
        message = f"{'The' if ranks else 'Every'} process {_how_it_died(first.status or 0)}"
        if ranks and len(deaths) > 1:
            message += f", the first of {len(deaths)} ranks to die"
        return self._about(FaultKind.EXIT, message + ".", ranks, first.rank, first.log)

    def mpirun_quit(self, said: str) -> Diagnosis | None:
        if killed := _KILLED_RANK.search(said):
            rank = int(killed[1])
            message = f"The process {_how_it_died(-int(killed[2]))}."
            return self._about(FaultKind.EXIT, message, [rank], rank, said)
        if any(end.is_own for end in self._endings):
            return None
        began = any(state.heard_at for state in self._watch.ranks)
        # mpirun follows the real reason with a list of all that can ever go wrong.
        lines = [line.strip() for line in said.splitlines() if line.strip(" -")]
        what = "ended before the ranks did" if began else "could not start the ranks"
        message = f"mpirun {what}: {lines[0]}" if lines else f"mpirun {what}."
        return self._about(FaultKind.SETUP, message, [], None, "\n".join(lines[:12]))

    def frozen(self) -> Diagnosis | None:
        ranks = self._watch.ranks
        silent = [rank for rank in self._watch.silent() if ranks[rank].heard_at]
        per_node = self._watch.plan.ranks_per_node
        whole_nodes = [
            node
            for place, node in enumerate(self._watch.plan.nodes)
            if set(range(place * per_node, (place + 1) * per_node)) <= set(silent)
        ]
        if whole_nodes:
            return self.lost_worker(dict.fromkeys(whole_nodes, "its ranks fell silent"))
        stopped = sorted({*silent, *(rank for rank, state in enumerate(ranks) if state.frozen)})
        if not stopped:
            return None
        message = "The process was frozen, not stuck in a transfer."
        next_step = "Find what stopped the process, such as a signal or a debugger, and run again."
        return self._about(FaultKind.EXIT, message, stopped, stopped[0], next_step=next_step)

    def error(self) -> Diagnosis | None:
        own = self._own
        if not own:
            if any(end.timed_out for end in self._endings) or not self._endings:
                return None
            first = self._endings[0]
            message = first.message or f"A rank {_how_it_died(first.status or 0)}."
            return self._about(FaultKind.ERROR, message, [], first.rank, first.log)
        first = own[0]
        alike = [end for end in own if end.type == first.type]
        ranks = sorted({rank for end in alike for rank in end.ranks})
        # One bad GPU gives errors on every rank that reaches for it, in no telling order.
        if not ranks and len(self._nodes([end.rank for end in alike])) == 1:
            ranks = sorted(end.rank for end in alike)
        kind = FaultKind.SETUP if first.type == "SetupError" else FaultKind.ERROR
        ranks = ranks if len(ranks) < self._world else []
        return self._about(kind, first.message, ranks, first.rank, first.log)

    def stall(self) -> Diagnosis:
        behind = self._never_arrived() or self._behind()
        if 2 * len(behind) > self._world:
            behind = []  # All that read from one bad GPU get stuck, and it may be the one ahead.
        if self._watch.hindmost.phase < Phase.RUNNING:
            message = "The ranks did not finish starting."
        elif self._endings:
            message = f"The ranks gave up waiting: {self._endings[0].message[:300] or 'timeout'}"
        else:
            message = f"No rank made progress for {self._watch.step_seconds} s."
        tails = [state.tail for state in self._watch.ranks]
        witnesses = [rank for rank, tail in enumerate(tails) if _blames_hardware(tail)]
        one_node = len(self._nodes(witnesses)) == 1
        # An Xid says more than who is behind, which may be whoever was copying to that GPU.
        named = witnesses if one_node and len(witnesses) < self._world else behind
        shown = next(iter(named or witnesses), None)
        log = "" if shown is None else tails[shown]
        stall = self._about(FaultKind.STALL, message, named, behind[0] if behind else None, log)
        return replace(stall, traced=stall.fault.transfer_began and len(stall.fault.nodes) == 1)

    def _never_arrived(self) -> list[int]:
        """A rank that timed out was itself waiting, whoever names it."""
        named = {rank for end in self._endings for rank in end.ranks} - self._watch.endings.keys()
        return sorted(named & set(self._behind()) or named)

    def _behind(self) -> list[int]:
        hindmost = self._watch.hindmost
        behind = [
            rank
            for rank, state in enumerate(self._watch.ranks)
            if state.position.steps == hindmost.steps
        ]
        # Part of a ring may finish while the rest waits on a link that may be anyone's.
        if len(behind) == self._world or (hindmost.waiting and len(behind) > 1):
            return []
        return [rank for rank in behind if rank not in self._watch.endings]

    def _nodes(self, ranks: Sequence[int]) -> list[str]:
        plan = self._watch.plan
        return list(dict.fromkeys(plan.nodes[rank // plan.ranks_per_node] for rank in ranks))

    def _position(self, rank: int | None) -> Position:
        return self._watch.hindmost if rank is None else self._watch.ranks[rank].position

    def _about(
        self,
        kind: FaultKind,
        message: str,
        ranks: list[int],
        at_rank: int | None,
        log: str = "",
        next_step: str | None = None,
    ) -> Diagnosis:
        fault = Fault(
            kind=kind,
            message=message[:EXCERPT_CHARACTERS],
            ranks=ranks,
            nodes=self._nodes(ranks),
            next_step=next_step,
            log_excerpt=log[-EXCERPT_CHARACTERS:] or None,
        )
        return _placed(fault, self._position(at_rank))
