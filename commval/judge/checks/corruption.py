"""Wrong data, traced to the rank that the bad transfers have in common."""

from collections import defaultdict
from collections.abc import Iterator

from commval.api.model import WorkloadType
from commval.evidence.model import CaseResult, Mismatch
from commval.judge.advice.next_steps import pull
from commval.judge.model.candidate import NOBODY, Blame, CandidateFinding, CaseKey, finding
from commval.judge.model.roster import subject
from commval.judge.model.run import GroupRun
from commval.judge.stats.endpoints import Pair, trace
from commval.judge.words import counted, listed
from commval.report.model import FindingKind

_Seen = list[tuple[CaseKey, Mismatch]]
_UNTRACED = (
    "Keep jobs off this group. Run mnnvl-bandwidth on it, which checks each GPU pair on its own, "
    "and look for Xid errors in the nodes' kernel logs."
)


def check_corruption(run: GroupRun) -> Iterator[CandidateFinding]:
    roster = run.roster
    by_pair: dict[Pair, _Seen] = defaultdict(list)
    # A sum goes wrong wherever any of its parts did, so who saw it says nothing about the cause.
    untraced: _Seen = []
    for key, results in run.results.items():
        if run.types.get(key[0]) is WorkloadType.HOST_BANDWIDTH:
            yield from _with_the_host(run, key, results)
            continue
        for mismatch in (mismatch for result in results for mismatch in result.mismatches):
            if mismatch.peer in roster.ranks and mismatch.rank in roster.ranks:
                assert mismatch.peer is not None
                by_pair[mismatch.peer, mismatch.rank].append((key, mismatch))
            else:
                untraced.append((key, mismatch))

    endpoints = trace(by_pair)
    involved = {rank for pair in by_pair for rank in pair}
    if len(involved) == roster.size > 2 and endpoints.named > roster.size / 2:
        seen = [item for found in by_pair.values() for item in found] + untraced
        yield _candidate(run, "Data arrived wrong all over the group", NOBODY, seen)
        return
    by_rank: dict[int, _Seen] = defaultdict(list)
    for pair, seen in by_pair.items():
        for rank in endpoints.common.intersection(pair):
            by_rank[rank] += seen
    for blame, ranks in roster.split(endpoints.common):
        seen = [item for rank in ranks for item in by_rank[rank]]
        sent = any(mismatch.peer in ranks for _, mismatch in seen)
        verb = "sent data that arrived wrong" if sent else "received wrong data"
        yield _candidate(run, f"{subject(blame, ranks, roster)} {verb}", blame, seen)
    for tied in endpoints.tied:
        seen = [item for pair, found in by_pair.items() if tied.issuperset(pair) for item in found]
        blame = roster.between(tied)
        ends = listed(blame.suspects) if len(blame.suspects) > 1 else roster.names(tied)
        yield _candidate(run, f"Data arrived wrong between {ends}", blame, seen)
    if untraced:
        yield _candidate(run, "Results that several ranks share in were wrong", NOBODY, untraced)


def _with_the_host(
    run: GroupRun, key: CaseKey, results: list[CaseResult]
) -> Iterator[CandidateFinding]:
    """No other GPU took part, so whoever saw it is where it happened."""
    wrong = [mismatch for result in results for mismatch in result.mismatches]
    for blame, ranks in run.roster.parts({mismatch.rank for mismatch in wrong}):
        what = f"{subject(blame, ranks, run.roster)} exchanged wrong data with its host's memory"
        yield _candidate(run, what, blame, [(key, each) for each in wrong if each.rank in ranks])


def _candidate(run: GroupRun, what: str, blame: Blame, seen: _Seen) -> CandidateFinding:
    (index, name), first = seen[0]
    details = [f"in {run.types.get(index, 'a workload')} ({name})"]
    if first.rank in run.roster.ranks:
        details.append(f"on {run.roster.name(first.rank)}")
    if first.stage:
        details.append(f"at stage {first.stage}")
    if first.first_offset is not None:
        details.append(f"at offset {first.first_offset}")
    if first.expected is not None and first.actual is not None:
        details.append(f"where {first.expected} was expected and {first.actual} found")
    total = counted(sum(mismatch.count for _, mismatch in seen), "wrong value")
    message = f"{what}: {total}, the first {', '.join(details)}."
    next_step = pull(blame) if blame.suspects else _UNTRACED
    found = finding(FindingKind.DATA_CORRUPTION, message, next_step, blame)
    return CandidateFinding(found, {key for key, _ in seen})
