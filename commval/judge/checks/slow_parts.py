"""Names the slow parts of the pair matrices: GPUs, whole nodes and single pairs."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from commval import limits
from commval.api.model import WorkloadType
from commval.evidence.model import CaseResult, PairMatrix, PairSample
from commval.judge.advice.next_steps import REPORT_A_BUG, pull
from commval.judge.candidate import NOBODY, Blame, CandidateFinding, CaseKey, blameless, finding
from commval.judge.observation import Note, Observation, ShownMatrix, Untested
from commval.judge.roster import subject
from commval.judge.run import BANDWIDTH_BOUND_BYTES, GroupRun, PlannedCase
from commval.judge.stats import matrix as statistics
from commval.judge.stats.endpoints import Endpoints, Pair, trace
from commval.judge.stats.matrix import Levels
from commval.judge.stats.medians import median_within
from commval.judge.words import counted, figure, listed
from commval.report.model import FindingKind, Scope, Suspect

_OTHER_GPUS = "the fastest quarter of the GPUs in the group"
_AGREEING = 3
_VISIBLE_RATIO = 17 / 18
_BLIND_RATIO = 0.75
_TOO_UNEVEN = (
    "The GPU pairs differ so much in speed that a slow GPU would not stand out.",
    "Look at the matrix. Behind NVSwitch all pairs are alike, so stop other jobs on these GPUs "
    "and run again; if it stays uneven, check the switches.",
)
_OFF_NODE_RATIO = 0.9
# Slow paths among more GPUs than this are one fault in the switches, not many in the trays.
_MOST_SEPARATE_ENDS = 16


@dataclass(frozen=True)
class _Symptom:
    key: CaseKey
    measured: float
    expected: float
    doing: str = "with several partners"
    remark: str = ""


@dataclass
class _Symptoms:
    gpus: dict[int, list[_Symptom]] = field(default_factory=dict)
    pairs: dict[Pair, list[_Symptom]] = field(default_factory=dict)
    off_node: list[_Symptom] = field(default_factory=list)


class Localisation:
    """Reads every matrix of a run. A part that is slow in several is still one part."""

    def __init__(self, run: GroupRun) -> None:
        self._run = run
        self._symptoms = _Symptoms()
        self.seen: list[Observation] = []
        self.shown: dict[CaseKey, PairMatrix] = {}
        """For each case that could be judged, the round that shows a fault, else the first."""
        for planned in run.cases.values():
            for result in planned.results:
                pairwise = planned.workload.type is WorkloadType.MNNVL_BANDWIDTH
                if result.matrix or (pairwise and not run.plan.imported):
                    self._read(planned, result)
        self.seen += self._slow_parts()

    def _read(self, planned: PlannedCase, result: CaseResult) -> None:
        run, matrix = self._run, result.matrix
        coarse = not run.on_gpus or 0 < result.size_bytes < BANDWIDTH_BOUND_BYTES
        levels = statistics.read_levels(matrix, run.roster.size, coarse=coarse) if matrix else None
        if matrix is None or levels is None:
            self._incomplete(planned, f"no usable matrix of {run.roster.size} ranks was reported")
            return
        if levels.unmeasured:
            self._incomplete(planned, f"{counted(levels.unmeasured, 'GPU pair')} went unmeasured")
        self.shown.setdefault(planned.key, matrix)
        if run.on_gpus and run.plan.share_gpu:
            return
        found = [
            self._read_gpus(planned.key, matrix, levels),
            self._read_pairs(planned, matrix, levels),
            self._read_off_node(planned.key, levels),
        ]
        if any(found):
            self.shown[planned.key] = matrix
        elif not coarse and levels.gpu_ratio < _BLIND_RATIO:
            self.seen.append(Untested(planned.key, "its pairs differ too much to be compared"))
            self.seen.append(blameless(FindingKind.NOT_TESTED, *_TOO_UNEVEN, planned.key))
        elif not coarse and levels.gpu_ratio < _VISIBLE_RATIO:
            self.seen.append(
                Note(f"{planned.title} was too noisy to show the loss of a single link.")
            )

    def _incomplete(self, planned: PlannedCase, reason: str) -> None:
        self.seen.append(Untested(planned.key, reason))
        message = f"Not every GPU pair was tested: {reason}."
        next_step = f"Run it again to its end. {REPORT_A_BUG}"
        self.seen.append(blameless(FindingKind.NOT_TESTED, message, next_step, planned.key))

    def _read_gpus(self, key: CaseKey, matrix: PairMatrix, levels: Levels) -> bool:
        senders, receivers = levels.slow_sides()
        reference, found = levels.reference, False
        floor = levels.usual * levels.gpu_ratio
        sides = (("sending", senders, levels.send), ("receiving", receivers, levels.receive))
        for end, (doing, slow, speeds) in enumerate(sides):
            for rank in np.flatnonzero(slow).tolist():
                again = [s for s in matrix.rechecks or [] if (s.source, s.destination)[end] == rank]
                agreeing = [sample for sample in again if _agrees(sample, matrix, floor)]
                if again and not agreeing:
                    continue
                remark = _load_remark(agreeing, matrix, levels, levels.gpu_ratio)
                symptom = _Symptom(key, float(speeds[rank]), reference, doing, remark)
                self._symptoms.gpus.setdefault(rank, []).append(symptom)
                found = True
        return found

    def _read_pairs(self, planned: PlannedCase, matrix: PairMatrix, levels: Levels) -> bool:
        if not self._run.on_gpus and self._run.roster.size > 2:
            return (
                False  # Processes share no link, so a slow pair of them is the scheduler's doing.
            )
        live, found = matrix.rechecks is not None, False
        ratio = levels.ratio(statistics.RECHECKED_SIGMAS if live else statistics.ONCE_SIGMAS)
        again = {(s.source, s.destination): s for s in matrix.rechecks or []}
        for pair, value in levels.stray_cells(ratio).items():
            expected, sample = levels.expected(*pair), again.get(pair)
            if not live:
                remark = "It was measured only once."
            elif sample and len(_repeats(sample, matrix)) >= _AGREEING:
                if not _agrees(sample, matrix, expected * ratio):
                    continue
                remark = _load_remark([sample], matrix, levels, ratio)
            else:
                if len(again) < limits.RECHECKED_CELLS and value < expected * ratio**2:
                    self._incomplete(planned, "a slow pair was not measured again")
                continue
            symptom = _Symptom(planned.key, value, expected, remark=remark)
            self._symptoms.pairs.setdefault(pair, []).append(symptom)
            found = True
        return found

    def _read_off_node(self, key: CaseKey, levels: Levels) -> bool:
        """When every path between nodes is slow, no GPU stands out, but those within one do."""
        roster, cells = self._run.roster, levels.cells
        if levels.coarse or isinstance(cells, dict) or not self._run.needs_fabric:
            return False
        within = median_within(cells, roster.by_node.values())
        if within is None or levels.reference >= within * _OFF_NODE_RATIO:
            return False
        self._symptoms.off_node.append(_Symptom(key, levels.reference, within))
        return True

    def _slow_parts(self) -> Iterator[CandidateFinding]:
        roster, gpus = self._run.roster, self._symptoms.gpus
        pairs = {
            pair: symptoms
            for pair, symptoms in self._symptoms.pairs.items()
            if gpus.keys().isdisjoint(pair)
        }
        endpoints = trace(pairs)
        if endpoints.named > _MOST_SEPARATE_ENDS:
            what = f"At least {len(pairs)} paths with no end in common are slow"
            yield _candidate(
                what, NOBODY, [symptom for found in pairs.values() for symptom in found]
            )
            endpoints = Endpoints()
        for (source, destination), symptoms in pairs.items():
            for rank in endpoints.common & {source, destination}:
                gpus.setdefault(rank, []).extend(symptoms)
        for blame, ranks in roster.split(gpus.keys()):
            symptoms = [symptom for rank in ranks for symptom in gpus[rank]]
            doing = listed(symptom.doing for symptom in symptoms)
            slow = _candidate(f"{subject(blame, ranks, roster)} is slow {doing}", blame, symptoms)
            slow.ranks = frozenset(ranks)
            yield slow
        for tied in endpoints.tied:
            symptoms = [s for pair, found in pairs.items() if tied.issuperset(pair) for s in found]
            blame = roster.between(tied)
            ends = listed(blame.suspects) if len(blame.suspects) > 1 else roster.names(tied)
            against = "its ends' other paths" if roster.size > 2 else "the other direction"
            yield _candidate(f"The path between {ends} is slow", blame, symptoms, against)
        if self._symptoms.off_node:
            both = tuple(Suspect(node=node) for node in sorted(roster.nodes))
            blame = Blame(Scope.PAIR, both) if len(both) == 2 else NOBODY
            what = "The paths between nodes are slow"
            yield _candidate(what, blame, self._symptoms.off_node, "the pairs within a node")


def _repeats(sample: PairSample, matrix: PairMatrix) -> list[float]:
    return sample.loaded_gbps if matrix.loaded else sample.alone_gbps


def _agrees(sample: PairSample, matrix: PairMatrix, floor: float) -> bool:
    repeats = _repeats(sample, matrix)
    return len(repeats) >= _AGREEING and max(repeats) < floor


def _load_remark(slow: list[PairSample], matrix: PairMatrix, levels: Levels, ratio: float) -> str:
    alone = [value for sample in slow for value in sample.alone_gbps]
    senders, receivers = (set(np.flatnonzero(side).tolist()) for side in levels.slow_sides())
    usual = [
        value
        for sample in matrix.samples
        if sample.source not in senders and sample.destination not in receivers
        for value in sample.alone_gbps
    ]
    if matrix.loaded and alone and usual and np.median(alone) >= ratio * np.median(usual):
        return "It is slow only while all GPUs copy at once."
    return ""


def _candidate(
    what: str, blame: Blame, symptoms: list[_Symptom], against: str = _OTHER_GPUS
) -> CandidateFinding:
    worst = min(symptoms, key=lambda symptom: symptom.measured / symptom.expected)
    message = (
        f"{what}: {figure(worst.measured)} GB/s, {1 - worst.measured / worst.expected:.1%} below "
        f"the {figure(worst.expected)} GB/s of {against}. {worst.remark}"
    )
    found = finding(
        FindingKind.LOW_BANDWIDTH,
        message.strip(),
        pull(blame),
        blame,
        measured=round(worst.measured, 3),
        expected=round(worst.expected, 3),
        unit="GB/s",
        expected_from=against,
    )
    return CandidateFinding(found, {symptom.key for symptom in symptoms})


def check_slow_parts(run: GroupRun) -> list[Observation]:
    found = Localisation(run)
    return [*found.seen, *(ShownMatrix(*each) for each in found.shown.items())]
