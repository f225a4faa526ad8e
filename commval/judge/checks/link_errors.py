"""NVLink's errors: counters that grew or were already high, and the rates of bit errors."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from commval.evidence.model import Aspect, GpuHealth
from commval.judge.checks.switch_side import blame_errors
from commval.judge.model.fact import Fact, Role, fact
from commval.judge.model.observation import Note, Observation
from commval.judge.model.parts import Part
from commval.judge.model.run import GroupRun
from commval.words import counted, figure, listed

# DCGM's limit, over all links of a GPU. It allows none of any other error that it watches.
_CRC_PER_SECOND = 100
_CRC = "crc"
_UNWATCHED = "discards"
# What healthy GPUs see of a failing peer: packets marked bad.
_ECHO = "remote"
_RECOVERIES = ("recovery", "recovery_total")
# The one published GPU whose link later dropped had 505.
_MANY_RECOVERIES = 100
# DCGM allows this rate of errors after correction, and no symbol error.
_EFFECTIVE_BER = 1e-12

_Counters = Mapping[int, Mapping[str, int]]
"""Of one GPU, by link and name."""


class _Growth(NamedTuple):
    link: int
    counter: str
    start: int
    end: int

    def __str__(self) -> str:
        return f"link {self.link} {self.counter} rose from {self.start:,} to {self.end:,}"


class ErrorCount(NamedTuple):
    """All that later readings of a link are compared with."""

    errors: int = 0
    """The sum of the counters of which any growth counts against the link."""
    crc: int = 0


def error_counts(reading: GpuHealth) -> dict[int, ErrorCount | None]:
    """By link, of those that gave any counter. None for one that is not up."""
    others = (_CRC, _UNWATCHED, _ECHO)
    return {
        link.link: ErrorCount(
            sum(count for name, count in link.counters.items() if name not in others),
            link.counters.get(_CRC, 0),
        )
        if link.active
        else None
        for link in reading.links
        if link.counters or not link.active
    }


def links_that_grew(
    before: Mapping[int, ErrorCount], after: Mapping[int, ErrorCount], seconds: float
) -> set[int]:
    """Of one GPU, between two readings. `before` has only the links that were up."""
    start, end = ({link: own._asdict() for link, own in each.items()} for each in (before, after))
    return {each.link for each in _errors(_grown(start, end), seconds)}


def check_link_errors(run: GroupRun) -> Iterator[Observation]:
    errors, rates = link_errors(run), {}
    yield from _notes(run, errors)
    for gpu, (_, last) in run.links.items():
        if high := list(_high_rates(last)):
            rates[gpu] = high
    own = {gpu: [(e.link, str(e)) for e in errors[gpu] if e.counter != _ECHO] for gpu in errors}
    for blame in run.roster.split(gpu for gpu in own if not own[gpu]):
        said = [str(each) for gpu in blame.gpus for each in errors[gpu]]
        yield fact(
            "link-errors", run.health_keys, blame, role=Role.ECHO, topic="link-errors", errors=said
        )
    yield from _facts(run, "link-errors", {gpu: own[gpu] for gpu in own if own[gpu]})
    yield from _facts(run, "bit-errors", rates)


def _facts(
    run: GroupRun, problem: str, errors: dict[Part, list[tuple[int, str]]]
) -> Iterator[Fact]:
    for blame in blame_errors(run, {gpu: {link for link, _ in errors[gpu]} for gpu in errors}):
        said = [error for gpu in blame.gpus for link, error in errors[gpu] if link in blame.links]
        yield fact(problem, run.health_keys, blame, topic=problem, follows_links=True, errors=said)


def _high_rates(reading: GpuHealth) -> Iterator[tuple[int, str]]:
    for each in (link for link in reading.links if link.active):
        if (each.effective_ber or 0) > _EFFECTIVE_BER:
            yield each.link, f"link {each.link} effective {each.effective_ber:g}"
        if (each.symbol_ber or 0) > 0:
            yield each.link, f"link {each.link} symbol {each.symbol_ber:g}"


def link_errors(run: GroupRun) -> dict[Part, list[_Growth]]:
    found = {gpu: _errors(*_between(run, *pair)) for gpu, pair in run.links.items()}
    return {gpu: errors for gpu, errors in found.items() if errors}


def _between(run: GroupRun, first: GpuHealth, last: GpuHealth) -> tuple[list[_Growth], float]:
    """What grew, and in how many seconds: 0 if nothing says. No run outlasts its time limit."""
    before = {link.link: link.counters for link in first.links if link.active}
    start, end = first.time or run.evidence.started_at, last.time or run.evidence.ended_at
    seconds = end.timestamp() - start.timestamp() if start and end else run.plan.run_seconds
    return _grown(before, {link.link: link.counters for link in last.links}), seconds


def _grown(before: _Counters, after: _Counters) -> list[_Growth]:
    """A link that `before` lacks was still training, and counts errors as it comes up."""
    return [
        _Growth(link, name, before[link][name], count)
        for link, counters in after.items()
        if before.get(link, counters) != counters
        for name, count in counters.items()
        if count > before[link].get(name, count)
    ]


def _errors(grown: list[_Growth], seconds: float) -> list[_Growth]:
    """The growth that counts against a link."""
    crc_counts = seconds > 0 and _crc_errors(grown) / seconds >= _CRC_PER_SECOND
    return [e for e in grown if e.counter != _UNWATCHED and (crc_counts or e.counter != _CRC)]


def _crc_errors(grown: Iterable[_Growth]) -> int:
    return sum(each.end - each.start for each in grown if each.counter == _CRC)


def _notes(run: GroupRun, errors: dict[Part, list[_Growth]]) -> Iterator[Note]:
    few, discarding, recovered, earlier = [], [], [], []
    for gpu, (first, last) in run.links.items():
        if gpu in errors:
            continue
        name, (grown, seconds) = str(gpu), _between(run, first, last)
        if count := _crc_errors(grown):
            rate = count / seconds if seconds > 0 else None
            few.append(f"{name} ({count:,}{f', {figure(rate)} a second' if rate else ''})")
        if any(each.counter == _UNWATCHED for each in grown):
            discarding.append(name)
        totals: Counter[str] = Counter()
        for link in last.links:
            if any(link.counters.values()):
                totals.update(link.counters)
        if (recoveries := max(totals[each] for each in _RECOVERIES)) >= _MANY_RECOVERIES:
            recovered.append(f"{name} ({counted(recoveries, 'time')})")
        elif totals and first is last and not run.shows(Aspect.ALL_READINGS):
            counter, count = totals.most_common(1)[0]
            earlier.append(f"{name} ({counter} {count:,})")
    if few:
        yield Note(f"CRC errors, which fail at {_CRC_PER_SECOND} a second, rose on {listed(few)}.")
    if discarding:
        yield Note(f"Transmit discards, which DCGM does not judge, rose on {listed(discarding)}.")
    if recovered:
        yield Note(
            f"Links have often had to recover since the driver loaded, on {listed(recovered)}. "
            "Such a link may drop later, so watch it."
        )
    if earlier:
        yield Note(
            f"Error counters are above zero on {listed(earlier)}. One reading does not say since "
            "when: put one from before a test and one from after it in the file."
        )
