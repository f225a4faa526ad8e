"""Names the slow NICs, and the rails on which all are slow."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from commval.judge.checks.nic_faults import Symptom, on_network, on_nics
from commval.judge.model.fact import CaseKey, Fact, Figures, Phrase, fact, phrase
from commval.judge.model.nics import Nics
from commval.judge.model.observation import Note, Observation, Untested
from commval.judge.model.parts import NOBODY, Blame, Part
from commval.judge.stats.alone import Side
from commval.judge.stats.endpoints import Pair, trace
from commval.judge.stats.rails import RailLevels, best_speeds, healthy_of, read_rail
from commval.report.model import FindingKind
from commval.words import counted, listed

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
        found: list[Fact] = []
        for rail, levels in self._rails.items():
            if levels.healthy.gbps < usual.least_gbps:
                found += self._slow_rail(rail, levels, usual.gbps)
            else:
                symptoms |= self._slow_nics(levels)
        unsure = {rank for each in self._rails.values() for _, rank in each.doubtful}
        found += on_nics(self._nics, self._key, _SLOW, symptoms, unsure)
        yield from found
        # A fault that a rail's NICs share explains its slow pairs.
        for rail in sorted(self._rails.keys() - {each.topic for each in found}):
            yield from self._slow_pairs(self._rails[rail])
        if not self._coarse:
            yield from self._slow_paths()
        if self._excused:
            yield fact("no-gpudirect", [self._key], staged=self._named(self._excused))

    def _named(self, ranks: Iterable[int]) -> tuple[Part, ...]:
        return tuple(map(self._nics.suspect, sorted(ranks)))

    def _ends(self, ranks: Collection[int]) -> Blame:
        return Blame(self._named(ranks), self._nics.roster.gpus(ranks), one_of_them=True)

    def _is_excused(self, *ranks: int) -> bool:
        staged = self._staged.intersection(ranks)
        self._excused |= staged
        return bool(staged)

    def _symptom(self, rank: int, doing: str, share: float, usual: float, of: str) -> Symptom:
        measured, expected = (round(e * self._capacity.get(rank, 1), 4) for e in (share, usual))
        figures = Figures(measured, expected, "GB/s", of)
        return Symptom(self._nics.suspect(rank), phrase("nic-slow", doing=doing), figures)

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
            yield on_network(self._key, _SLOW, [seen], self._ends(tied))
        if unmet := {rank for _, rank in rail.doubtful}.difference(named, *pairs):
            yield Untested(self._key, "some NICs met no fast partner")
            yield fact("only-slow-partners", [self._key], unmet=self._named(unmet))

    def _slow_rail(self, number: int, rail: RailLevels, usual: float) -> Iterator[Fact]:
        ranks = sorted({rank for _, rank in rail.levels})
        if self._is_excused(*ranks):
            return
        lead: Phrase | str = phrase("rail-slow", count=len(ranks), rail=number)
        doing, blame = "like the rest", NOBODY
        if len(ranks) == 2:
            lead, doing, blame = "", f"with {self._nics.suspect(ranks[1])}", self._ends(ranks)
        seen = self._symptom(ranks[0], doing, rail.healthy.gbps, usual, _OTHER_RAILS)
        yield on_network(self._key, _SLOW, [seen], blame, lead=lead, rail=number)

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
