"""Names the slow parts of the pair matrices. A part that is slow in several is still one part."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from commval.baselines.gpus import nvlink_of
from commval.evidence.model import Aspect, CaseResult
from commval.judge.model.fact import CaseKey, Fact, Figures, Phrase, fact, phrase
from commval.judge.model.observation import Compared, Note, Observation, Untested
from commval.judge.model.parts import NOBODY, Blame
from commval.judge.model.run import BANDWIDTH_BOUND_BYTES, GroupRun, PlannedCase
from commval.judge.stats.endpoints import Endpoints, Pair, trace
from commval.judge.stats.localise import Shortfall, Slowness, localise
from commval.judge.stats.matrix import read_levels
from commval.words import counted

_OTHER_GPUS = "the fast GPUs of the group"
_ONE_LINK_RATIO = 17 / 18
_BLIND_RATIO = 0.75
# Slow paths among more GPUs than this are one fault in the switches, not many in the trays.
_MOST_SEPARATE_ENDS = 16
# A cell that was measured once counts by itself only if it is this far under its like.
_SURELY_SLOW = 0.75
_CELLS_THAT_SHOW_AN_END = 3


@dataclass(frozen=True)
class _Symptom:
    key: CaseKey
    shortfall: Shortfall
    doing: str = "with several partners"


@dataclass
class _Symptoms:
    gpus: dict[int, list[_Symptom]] = field(default_factory=lambda: defaultdict(list))
    pairs: dict[Pair, list[_Symptom]] = field(default_factory=lambda: defaultdict(list))
    between_nodes: list[_Symptom] = field(default_factory=list)
    within_nodes: list[_Symptom] = field(default_factory=list)

    def add(self, key: CaseKey, slowness: Slowness) -> None:
        for (end, rank), shortfall in sorted(slowness.sides.items()):
            self.gpus[rank].append(_Symptom(key, shortfall, ("sending", "receiving")[end]))
        for pair, shortfall in slowness.pairs.items():
            self.pairs[pair].append(_Symptom(key, shortfall))
        if slowness.between_nodes:
            self.between_nodes.append(_Symptom(key, slowness.between_nodes))
        if slowness.within_nodes:
            self.within_nodes.append(_Symptom(key, slowness.within_nodes))


def check_slow_parts(run: GroupRun) -> Iterator[Observation]:
    symptoms = _Symptoms()
    for planned in run.cases.values():
        pairwise = planned.workload.traits.pairwise
        for result in planned.results:
            if result.matrix or (pairwise and run.shows(Aspect.ALL_PAIRS)):
                yield from _read(run, planned, result, symptoms)
    yield from _slow_parts(run, symptoms)


def _read(
    run: GroupRun, planned: PlannedCase, result: CaseResult, symptoms: _Symptoms
) -> Iterator[Observation]:
    roster, matrix = run.roster, result.matrix
    coarse = not run.on_gpus or 0 < result.size_bytes < BANDWIDTH_BOUND_BYTES
    nodes = [roster.ranks[r].node if r in roster.ranks else "" for r in range(roster.size)]
    levels = read_levels(matrix, nodes, coarse=coarse) if matrix else None
    if matrix is None or levels is None:
        yield from _incomplete(planned, f"no usable matrix of {roster.size} ranks was reported")
        return
    if levels.unmeasured:
        yield from _incomplete(planned, f"{counted(levels.unmeasured, 'GPU pair')} went unmeasured")
    if result is planned.results[0]:
        yield Compared(planned.key, {"matrix": matrix})
    if run.on_gpus and run.plan.share_gpu:
        return
    slowness = localise(matrix, levels)
    if not run.on_gpus and roster.size > 2:
        # Processes share no link, so a slow pair of them is the scheduler's doing.
        slowness.pairs, slowness.unconfirmed = {}, False
    if slowness.unconfirmed:
        yield from _incomplete(planned, "a slow pair was not measured again")
    if slowness and _pairs_should_be_alike(run):
        symptoms.add(planned.key, slowness)
        yield Compared(planned.key, {"matrix": matrix})
    elif slowness or (not coarse and slowness.visible_ratio < _BLIND_RATIO):
        yield Untested(planned.key, "its pairs differ too much to be compared")
        yield fact("pairs-uneven", [planned.key])
    elif not coarse and slowness.visible_ratio < _ONE_LINK_RATIO:
        yield Note(f"{planned.title} was too noisy to show the loss of a single link.")


def _pairs_should_be_alike(run: GroupRun) -> bool:
    """Not on bridged cards. An importer gives no matrix for those."""
    known_board = run.behind_switch or nvlink_of(run.roster.gpu_model) is not None
    return known_board or not (run.shows(Aspect.ALL_PAIRS) and run.on_gpus)


def _incomplete(planned: PlannedCase, reason: str) -> Iterator[Observation]:
    yield Untested(planned.key, reason)
    yield fact("pairs-untested", [planned.key], reason=reason)


def _slow_parts(run: GroupRun, symptoms: _Symptoms) -> Iterator[Observation]:
    roster, gpus = run.roster, symptoms.gpus
    pairs = {pair: each for pair, each in symptoms.pairs.items() if gpus.keys().isdisjoint(pair)}
    if slight := _uncorroborated(pairs, roster.size):
        worst = min(slight, key=lambda pair: pairs[pair][0].shortfall.share)
        yield Note(
            f"{counted(len(slight), 'cell')} fell a little short, once: the worst, from "
            f"{roster.gpu(worst[0])} to {roster.gpu(worst[1])}, by "
            f"{1 - pairs[worst][0].shortfall.share:.1%}. That blames nothing unless it recurs."
        )
        pairs = {pair: found for pair, found in pairs.items() if pair not in slight}
    partly = [rank for rank in gpus if not all(each.shortfall.with_all for each in gpus[rank])]
    if len(partly) > min(_MOST_SEPARATE_ENDS, (roster.size - 1) / 2) and len(partly) > 2:
        seen = [each for rank in partly for each in gpus.pop(rank)]
        yield _fact(phrase("slow-with-some"), NOBODY, seen)
        pairs = {}
    yield from _gpus_and_paths(run, gpus, pairs)
    if seen := symptoms.between_nodes:
        both = replace(roster.node(*roster.nodes), one_of_them=True)
        blame = both if len(both.parts) == 2 else NOBODY
        yield _fact(phrase("slow-between-nodes"), blame, seen, "the pairs within a node")
    if (seen := symptoms.within_nodes) and not gpus:
        yield _fact(phrase("slow-within-nodes"), NOBODY, seen, "the pairs between nodes")


def _uncorroborated(pairs: dict[Pair, list[_Symptom]], ranks: int) -> set[Pair]:
    """Cells that were a little slow once, and that no other cell bears out."""
    partners = Counter(rank for pair in set(map(frozenset, pairs)) for rank in pair)

    def stands(pair: Pair) -> bool:
        seen = [each.shortfall for each in (*pairs[pair], *pairs.get(pair[::-1], []))]
        if any(not each.once or each.share < _SURELY_SLOW for each in seen):
            return True
        # Two GPUs have too few cells to show how noisy they are.
        recurs = len(seen) > 1 and ranks > 2
        return recurs or max(partners[rank] for rank in pair) >= _CELLS_THAT_SHOW_AN_END

    return {pair for pair in pairs if not stands(pair)}


def _gpus_and_paths(
    run: GroupRun, gpus: dict[int, list[_Symptom]], pairs: dict[Pair, list[_Symptom]]
) -> Iterator[Fact]:
    roster, endpoints = run.roster, trace(pairs)
    if endpoints.named > _MOST_SEPARATE_ENDS:
        what = phrase("slow-paths", count=len(pairs))
        yield _fact(what, NOBODY, [each for found in pairs.values() for each in found])
        endpoints = Endpoints()
    # Of two nodes, a slow one shows only in the pairs within it.
    nodes = list(map(set, roster.by_node.values())) if len(roster.by_node) > 1 else []
    slow_ends = endpoints.common.union(*(tied for tied in endpoints.tied if tied in nodes))
    for pair, symptoms in pairs.items():
        for rank in slow_ends.intersection(pair):
            gpus[rank] += symptoms
    for blame in roster.split(gpus):
        symptoms = [symptom for rank in blame.ranks for symptom in gpus[rank]]
        yield _fact(phrase("slow-gpu", doing=[each.doing for each in symptoms]), blame, symptoms)
    for tied in (tied for tied in endpoints.tied if tied not in nodes):
        symptoms = [s for pair, found in pairs.items() if tied.issuperset(pair) for s in found]
        blame = roster.between(tied)
        ends = blame.parts if blame.one_of_them else roster.gpus(tied)
        against = "the other paths" if roster.size > 2 else "the other direction"
        yield _fact(phrase("slow-path", ends=ends), blame, symptoms, against)


def _fact(
    subject: Phrase, blame: Blame, symptoms: list[_Symptom], against: str = _OTHER_GPUS
) -> Fact:
    shortfalls = [symptom.shortfall for symptom in symptoms]
    worst = min(shortfalls, key=lambda each: each.share)
    how = phrase("measured-once") if len(shortfalls) == 1 and worst.once else ""
    return fact(
        "slow-part",
        (symptom.key for symptom in symptoms),
        blame,
        figures=Figures(round(worst.measured, 3), round(worst.expected, 3), "GB/s", against),
        subject=subject,
        how=phrase("only-loaded") if all(each.only_loaded for each in shortfalls) else how,
    )
