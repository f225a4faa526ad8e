"""A running validation on stderr, for `report --wait`, `start` and `retest`."""

import time
from collections.abc import Iterator

import typer
from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from commval.api.status import GroupPhase, GroupStatus, ValidationStatus
from commval.units import format_duration
from commval.words import counted, one_line
from commval_cli.cluster.waiting import follow
from commval_operator.kube.client import Client
from commval_operator.model.snapshot import Validation

_EXIT_INTERRUPTED = 130
_MOST_ROWS = 12
_SCHEDULING_NEWS_SECONDS = 30
"""A log needs no line for each worker that comes up."""
_UNDER_WAY = (GroupPhase.SCHEDULING, GroupPhase.QUEUED, GroupPhase.RUNNING, GroupPhase.WAITING)
_STYLES = {GroupPhase.FAILED: "red", GroupPhase.INCONCLUSIVE: "yellow", GroupPhase.PASSED: "green"}


def watch(client: Client, validation: Validation, timeout: int | None) -> Validation:
    """Shows it until it ends or the time is up, and returns it as last seen."""
    if validation.status.phase.is_final:
        return validation
    meta, console = validation.meta, Console(stderr=True, highlight=False)
    goes_on = f"It goes on. To follow it: commval report {meta.name} -n {meta.namespace} --wait"
    try:
        with Live(console=console, transient=True, redirect_stdout=False) as live:
            view = LiveView(live)
            for seen in follow(client, validation, timeout):
                view.show(seen.status)
    except KeyboardInterrupt:
        typer.echo(goes_on, err=True)
        raise typer.Exit(_EXIT_INTERRUPTED) from None
    if timeout and not seen.status.phase.is_final:
        typer.echo(f"{meta.name} did not end in {format_duration(timeout)}. {goes_on}", err=True)
    return seen


class LiveView:
    """A log gets a line for each change. A terminal keeps the verdicts, and redraws the rest."""

    def __init__(self, live: Live) -> None:
        self._live, self._began = live, time.monotonic()
        self._redraws = live.console.is_interactive
        self._spinner = Spinner("dots")
        self._said: dict[str, str] = {}
        self._quiet_until: dict[str, float] = {}

    def show(self, status: ValidationStatus) -> None:
        clock = format_duration(time.monotonic() - self._began)
        # Behind the groups that have their turn, the waiting ones have nothing to tell.
        is_moving = bool(status.counts and status.counts.running)
        waiting = [group for group in status.groups if group.phase is GroupPhase.WAITING]
        groups = [group for group in status.groups if group.phase is not GroupPhase.WAITING]
        groups += [] if is_moving else [group for group in waiting[:1] if group.message]
        for group in groups:
            if not (self._redraws and group.phase in _UNDER_WAY) and self._is_news(group):
                self._tell(clock, group.name, _line(group), _STYLES.get(group.phase, ""))
        if self._redraws:
            self._spinner.update(text=_cropped(f"{clock}  {_summary(status)}"))
            self._live.update(Group(self._spinner, *_rows(groups)))
        elif len(status.groups) != 1:
            self._tell(clock, "", _summary(status), "")

    def _is_news(self, group: GroupStatus) -> bool:
        if group.phase is not GroupPhase.SCHEDULING:
            return True
        if (now := time.monotonic()) < self._quiet_until.get(group.name, now):
            return False
        self._quiet_until[group.name] = now + _SCHEDULING_NEWS_SECONDS
        return True

    def _tell(self, clock: str, subject: str, line: str, style: str) -> None:
        if self._said.get(subject) != line:
            self._said[subject] = line
            self._live.console.print(Text(f"[{clock:>6}] {one_line(line)}", style), soft_wrap=True)


def _summary(status: ValidationStatus) -> str:
    if status.counts is None:
        return status.message or "Waiting for the operator to pick it up."
    counts = status.counts.model_dump()
    total = counted(counts.pop("total"), "group")
    return f"{total}: {', '.join(f'{n} {state}' for state, n in counts.items() if n)}"


def _line(group: GroupStatus) -> str:
    return "  ".join(filter(None, [group.name, group.phase, group.message]))


def _rows(groups: list[GroupStatus]) -> Iterator[Text]:
    under_way = [group for group in groups if group.phase in _UNDER_WAY]
    yield from (_cropped(f"  {_line(group)}") for group in under_way[:_MOST_ROWS])
    if rest := under_way[_MOST_ROWS:]:
        yield _cropped(f"  and {len(rest)} more")


def _cropped(line: str) -> Text:
    return Text(one_line(line), no_wrap=True, overflow="ellipsis")
