"""NVLink's errors: counters that grew or were already high, and the rates of bit errors."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from commval.evidence.model import Aspect, GpuHealth
from commval.judge.checks.fabric import unsettled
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


def error_counts(reading: GpuHealth) -> dict[int, ErrorCount]:
    """By link, those that are not zero."""
    others = (_CRC, _UNWATCHED, _ECHO)
    counts = {
        link.link: ErrorCount(
            sum(count for name, count in link.counters.items() if name not in others),
            link.counters.get(_CRC, 0),
        )
        for link in reading.links
    }
    return {link: count for link, count in counts.items() if any(count)}


def links_that_grew(
    before: Mapping[int, ErrorCount], after: Mapping[int, ErrorCount], seconds: float
) -> set[int]:
    """Of one GPU, between two readings. A link whose count fell was reset, and starts afresh."""
    gains = {}
    for link, now in after.items():
        then = before.get(link, ErrorCount())
        if min(gain := ErrorCount(now.errors - then.errors, now.crc - then.crc)) >= 0:
            gains[link] = gain
    crc_counts = sum(gain.crc for gain in gains.values()) >= _CRC_PER_SECOND * seconds
    return {link for link, gain in gains.items() if gain.errors or (gain.crc and crc_counts)}


def check_link_errors(run: GroupRun) -> Iterator[Observation]:
    errors, rates, excused = link_errors(run), {}, unsettled(run)
    yield from _notes(run, errors)
    for gpu, (_, last) in run.links.items():
        if gpu not in excused and (high := list(_high_rates(last))):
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
    errors = {}
    for gpu, (first, last) in run.links.items():
        grown = [each for each in _grown(first, last) if each.counter != _UNWATCHED]
        if (_crc_rate(run, first, last, grown) or 0) < _CRC_PER_SECOND:
            grown = [each for each in grown if each.counter != _CRC]
        if grown:
            errors[gpu] = grown
    return errors


def _grown(first: GpuHealth, last: GpuHealth) -> Iterator[_Growth]:
    """A link that was still training at first counts errors as it comes up."""
    earlier = {link.link: link.counters for link in first.links if link.active}
    for link in last.links:
        start = earlier.get(link.link, link.counters)
        if start != link.counters:
            for name, count in link.counters.items():
                if count > start.get(name, count):
                    yield _Growth(link.link, name, start[name], count)


def _crc_errors(grown: list[_Growth]) -> int:
    return sum(each.end - each.start for each in grown if each.counter == _CRC)


def _crc_rate(
    run: GroupRun, first: GpuHealth, last: GpuHealth, grown: list[_Growth]
) -> float | None:
    """None if nothing says how far apart the readings were. No run outlasts its time limit."""
    start, end = first.time or run.evidence.started_at, last.time or run.evidence.ended_at
    seconds = end.timestamp() - start.timestamp() if start and end else run.plan.run_seconds
    return _crc_errors(grown) / seconds if seconds > 0 else None


def _notes(run: GroupRun, errors: dict[Part, list[_Growth]]) -> Iterator[Note]:
    few, discarding, recovered, earlier = [], [], [], []
    for gpu, (first, last) in run.links.items():
        if gpu in errors:
            continue
        name, grown = str(gpu), list(_grown(first, last))
        if count := _crc_errors(grown):
            rate = _crc_rate(run, first, last, grown)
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
