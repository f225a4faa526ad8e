"""Names the slow NICs, and the rails on which all are slow."""

from collections import defaultdict
from collections.abc import Iterator

from commval.judge.advice.network import Symptom, on_network, on_nics
from commval.judge.model.candidate import NOBODY, Blame, CaseKey, blameless
from commval.judge.model.nics import Nics
from commval.judge.model.observation import Note, Observation, Untested
from commval.judge.stats.alone import Side
from commval.judge.stats.endpoints import Pair, trace
from commval.judge.stats.rails import RailLevels, best_speeds, healthy_of, read_rail
from commval.judge.words import counted, figure, listed
from commval.report.model import FindingKind, Scope

_SLOW = FindingKind.LOW_BANDWIDTH
_OWN_RAIL, _OTHER_RAILS = "the fast NICs of its rail", "the other rails"
_DOING = ("sending", "receiving")


class SlowNics:
    """Speeds are compared as shares of the ports' rate, so that unlike NICs can meet."""

    def __init__(self, key: CaseKey, nics: Nics, *, coarse: bool) -> None:
        self._key, self._nics, self._coarse = key, nics, coarse
        self._capacity = {} if coarse else nics.capacity_gbps
        shares: dict[int, dict[Pair, float]] = defaultdict(dict)
        for pair, gbps in best_speeds(nics.transfers).items():
            most = min(self._capacity.get(rank, 1) for rank in pair)
            shares[nics.rail_of[pair[0]]][pair] = gbps / most
        self._rails = {rail: read_rail(shares[rail], coarse=coarse) for rail in sorted(shares)}
        everyone = len(nics.staged) == len(nics.names)
        self._staged = set() if everyone else nics.staged
        self._excused: set[int] = set()

    def observations(self) -> Iterator[Observation]:
        of_rails = (each.healthy.gbps for each in self._rails.values())
        usual = healthy_of(of_rails, coarse=self._coarse)
        symptoms: dict[int, Symptom] = {}
        for rail, levels in self._rails.items():
            symptoms |= self._slow_nics(levels)
            yield from self._slow_pairs(levels)
            if levels.healthy.gbps < usual.least_gbps:
                yield from self._slow_rail(rail, levels, usual.gbps)
        yield from on_nics(self._nics, self._key, _SLOW, symptoms)
        if not self._coarse:
            yield from self._slow_paths()
        if self._excused:
            names = listed(map(self._nics.suspect, sorted(self._excused)))
            message = f"{names} had no GPUDirect RDMA, unlike the rest, and fell short."
            next_step = "Check nvidia-peermem or DMA-BUF there, and NCCL_NET_GDR_LEVEL."
            yield blameless(FindingKind.SETUP_ERROR, message, next_step, self._key)

    def _is_excused(self, *ranks: int) -> bool:
        staged = self._staged.intersection(ranks)
        self._excused |= staged
        return bool(staged)

    def _symptom(self, rank: int, doing: str, share: float, usual: float, of: str) -> Symptom:
        measured, expected = (each * self._capacity.get(rank, 1) for each in (share, usual))
        what = (
            f"is slow {doing}: {figure(measured)} GB/s, {1 - share / usual:.0%} below "
            f"the {figure(expected)} GB/s of {of}"
        )
        return Symptom(self._nics.suspect(rank), what, measured, expected, of)

    def _slow_nics(self, rail: RailLevels) -> dict[int, Symptom]:
        sides: dict[int, list[Side]] = defaultdict(list)
        for side in sorted(rail.slow):
            sides[side[1]].append(side)
        return {
            rank: self._symptom(
                rank,
                listed(_DOING[end] for end, _ in slow),
                min(rail.levels[side] for side in slow),
                rail.healthy.gbps,
                _OWN_RAIL,
            )
            for rank, slow in sides.items()
            if not self._is_excused(rank)
        }

    def _slow_pairs(self, rail: RailLevels) -> Iterator[Observation]:
        named = {rank for _, rank in rail.slow}
        pairs = [pair for pair in rail.slow_pairs if named.isdisjoint(pair)]
        ends = trace(pair for pair in pairs if not self._is_excused(*pair))
        for tied in filter(None, [ends.common, *ends.tied]):
            among = [pair for pair in pairs if not tied.isdisjoint(pair)]
            source, destination = worst = min(among, key=rail.speeds.__getitem__)
            doing = f"sending to {self._nics.suspect(destination)}"
            seen = self._symptom(source, doing, rail.speeds[worst], rail.healthy.gbps, _OWN_RAIL)
            blame = Blame(Scope.PAIR, tuple(map(self._nics.suspect, sorted(tied))))
            yield on_network(self._key, _SLOW, seen, blame)
        if unmet := {rank for _, rank in rail.doubtful}.difference(named, *pairs):
            yield Untested(self._key, "some NICs met no fast partner")
            names = listed(map(self._nics.suspect, sorted(unmet)))
            message = f"Only slow partners were left for {names}."
            next_step = "Mend the slow NICs, and run again."
            yield blameless(FindingKind.NOT_TESTED, message, next_step, self._key)

    def _slow_rail(self, number: int, rail: RailLevels, usual: float) -> Iterator[Observation]:
        ranks = sorted({rank for _, rank in rail.levels})
        if self._is_excused(*ranks):
            return
        if len(ranks) == 2:
            doing = f"with {self._nics.suspect(ranks[1])}"
            lead, blame = "", Blame(Scope.PAIR, tuple(map(self._nics.suspect, ranks)))
        else:
            doing, blame = "like the rest", NOBODY
            lead = f"All {len(ranks):,} NICs of rail {number} are slow."
        seen = self._symptom(ranks[0], doing, rail.healthy.gbps, usual, _OTHER_RAILS)
        yield on_network(self._key, _SLOW, seen, blame, lead=lead, rail=number)

    def _slow_paths(self) -> Iterator[Note]:
        shares = {
            pair: rail.speeds[pair] / rail.healthy.gbps
            for rail in self._rails.values()
            for pair in rail.slow_paths
        }
        if shares:
            worst = min(shares, key=shares.__getitem__)
            source, destination = map(self._nics.suspect, worst)
            total = sum(len(rail.speeds) for rail in self._rails.values())
            yield Note(
                f"{len(shares):,} of {counted(total, 'path')} fell short between NICs that are "
                f"fast with others: the worst, from {source} to {destination}, by "
                f"{1 - shares[worst]:.0%}. If that recurs, look at the switches and other traffic."
            )
