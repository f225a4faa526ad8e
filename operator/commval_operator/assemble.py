"""Joins a namespace's objects, and the steps under way, into the validations of a world."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

from commval_operator.actions import TakeTurn
from commval_operator.dispatch import Dispatcher
from commval_operator.observe import NamespaceObserver
from commval_operator.storage import StoredGroup, StoredRoster
from commval_operator.world import Children, Group, Record, Schedule, Validation


def records_of(observer: NamespaceObserver) -> list[Record]:
    return [entry for entry in observer.stored.objects.values() if isinstance(entry, Record)]


def schedules_of(observer: NamespaceObserver, dispatcher: Dispatcher) -> Iterator[Schedule]:
    for schedule in observer.schedules.objects.values():
        key = schedule.meta.uid
        acting = dispatcher.under_way(key) is not None
        yield replace(schedule, acting=acting, setback=dispatcher.setback(key))


def validations_of(
    observer: NamespaceObserver,
    dispatcher: Dispatcher,
    fleet_is_fresh_for: Callable[[str], bool],
) -> Iterator[Validation]:
    rosters: dict[str, StoredRoster] = {}
    group_names: dict[str, dict[str, str]] = defaultdict(dict)
    """By validation UID and object name. A better source of a group's name overrides a worse."""
    for object_name, uid in observer.owners.items():
        group_names[uid][object_name] = object_name
    for object_name, entry in observer.stored.objects.items():
        if isinstance(entry, StoredGroup):
            group_names[entry.owner_uid][object_name] = entry.name
        elif isinstance(entry, StoredRoster):
            rosters[entry.owner_uid] = entry
    nothing = Children(observer.polled_at)
    for validation in observer.validations.objects.values():
        uid, roster = validation.meta.uid, rosters.get(validation.meta.uid)
        named = group_names[uid]
        if roster:
            named |= {object_name: name for name, object_name in roster.object_names.items()}
        yield replace(
            validation,
            roster=roster.roster if roster else None,
            groups={
                name: _group(name, object_name, observer, dispatcher, nothing)
                for object_name, name in named.items()
            },
            fleet_is_fresh=fleet_is_fresh_for(uid),
            acting=dispatcher.under_way(uid) is not None,
            setback=dispatcher.setback(uid),
        )


def _group(
    name: str,
    object_name: str,
    observer: NamespaceObserver,
    dispatcher: Dispatcher,
    nothing: Children,
) -> Group:
    entry, step = observer.stored.objects.get(object_name), dispatcher.under_way(object_name)
    stored = entry if isinstance(entry, StoredGroup) else None
    run = stored.run if stored else None
    # A turn that is still being stored already holds its nodes.
    if run is None and step and isinstance(first := step.actions[0], TakeTurn):
        run = first.run
    return Group(
        name=name,
        object_name=object_name,
        children=observer.children.get(object_name, nothing),
        version=stored.version if stored else None,
        run=run,
        result=stored.result if stored else None,
        acting=step is not None,
        setback=dispatcher.setback(object_name),
        has_news=object_name in observer.news,
    )
