"""Finds the ranks that are behind in NCCL's RAS reports, which count only what was launched."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from commval.evidence.job import Communicator, Job, Process, RasReport
from commval.judge.hangs.model import Culprit, Hang, Reason
from commval.words import listed

_UNNAMED = -1
"""Stands for the ranks that a text report counts, and does not name."""
_BLIND = "RAS does not show sends, receives, sizes, or whether a call has finished."
_ONCE = "One RAS report can catch a healthy job between two calls: query it again."


def follow_reports(job: Job) -> Hang:
    """By the report that has got furthest, of those that no later one in their file has cleared."""
    troubled: list[RasReport] = []
    for report in job.reports:
        is_clean = not (report.unresponsive or report.trouble or _progress(report))
        cleared = [e for e in troubled if is_clean and e.source == report.source]
        troubled = [e for e in troubled if e not in cleared] + [report] * (not is_clean)
    if not troubled:
        counted = [each for each in job.reports if each.names_all]
        if counted[1:] and counted[-1] == counted[-2]:
            return Hang(remark="No rank launched a collective between two RAS reports.")
        return Hang(fallback=Reason.NO_HANG, remark=_BLIND)
    report = max(troubled, key=lambda e: (len(e.unresponsive), _total(e), e.names_all))
    is_once = _progress(report) and sum(_progress(e) == _progress(report) for e in troubled) == 1
    is_once = is_once and not (report.unresponsive or report.trouble)
    if is_once and any(0 < _total(each) < _total(report) for each in troubled):
        return Hang(fallback=Reason.NO_HANG, remark="The counts rose between the RAS reports.")
    hang, strangers = Hang(), []
    for who, culprit in _culprits(report, job):
        rank = who if isinstance(who, int) else job.ranks_of.get(who)
        if rank is not None:
            hang.culprits[rank] = culprit
        elif isinstance(who, Process):
            hang.fallback = culprit.reason
            strangers.append(f"process {who.pid} on {who.address} (GPU {who.gpu})")
    hang.remark = f"RAS points to {listed(strangers)}, of unknown rank. " if strangers else ""
    hang.remark += _ONCE if is_once else "" if hang.culprits else report.trouble
    return hang


def _progress(report: RasReport) -> dict[tuple[int, str], int]:
    """The highest count of each operation on which a communicator's ranks differ."""
    highest = {}
    for key, each in report.communicators.items():
        for name in each.launched.keys() | each.others_launched.keys():
            counts = {*each.launched.get(name, {}).values(), *each.others_launched.get(name, ())}
            if len(counts) > 1:
                highest[key, name] = max(counts)
    return highest


def _total(report: RasReport) -> int:
    return sum(_progress(report).values())


def _culprits(report: RasReport, job: Job) -> Iterator[tuple[Process | int, Culprit]]:
    for process in report.unresponsive:
        yield process, Culprit(Reason.SILENT, said="does not answer NCCL's RAS")
    behind: dict[Process | int, list[str]] = defaultdict(list)
    ahead: set[Process | int] = set(report.unresponsive)
    for communicator in report.communicators.values():
        lags, leads = _compared(communicator)
        odd = lags.keys() & leads.keys()
        sides = Counter(leads[rank] for rank in odd)
        if _UNNAMED in odd:
            sides[leads[_UNNAMED]] += communicator.size - len(communicator.processes) - 1
        usual = [name for name, count in sides.items() if count * 2 > sides.total()]
        for rank in lags.keys() | leads.keys():
            for who in _who(communicator, rank, job):
                ahead |= {who} if rank in leads else set()
                behind[who] += [lags[rank]] if rank in lags else []
                if rank in odd and leads[rank] not in usual and len(sides) > 1:
                    said = f"launched {leads[rank]} where others launched {lags[rank]}"
                    yield who, Culprit(Reason.MISMATCH, said=said)
    late = {who: names for who, names in behind.items() if names and who not in ahead}
    # A text report does not name the majority, so a rank that waits among it looks late too.
    most = 0 if report.names_all else max(map(len, late.values()), default=0)
    # Every rank that waits for a dead one is behind somewhere, and RAS does not show it waiting.
    for who, names in late.items() if not report.unresponsive else ():
        if len(names) >= most:
            yield who, Culprit(Reason.LATE, said=f"has not launched its group's last {names[0]}")


def _compared(communicator: Communicator) -> tuple[dict[int, str], dict[int, str]]:
    """By rank: an operation that it has launched less often than another, and one more often."""
    lags, leads = dict[int, str](), dict[int, str]()
    for name, named in communicator.launched.items():
        others = communicator.others_launched.get(name, [])
        counts = named | ({_UNNAMED: others[0]} if len(others) == 1 else {})
        least, most = min(*counts.values(), *others, 2**63), max(*counts.values(), *others, 0)
        lags |= {rank: name for rank, count in counts.items() if count < most}
        leads |= {rank: name for rank, count in counts.items() if count == most > least}
    return lags, leads


def _who(communicator: Communicator, rank: int, job: Job) -> list[Process | int]:
    """Its process. The unnamed ranks are known only in the communicator of all."""
    if rank != _UNNAMED:
        return [communicator.processes[rank]] if rank in communicator.processes else []
    is_whole = communicator.size == job.size
    return [e for e in range(job.size) if e not in communicator.processes] if is_whole else []
