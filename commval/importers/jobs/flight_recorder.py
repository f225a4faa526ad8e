"""Reduces a flight-recorder dump to how far its rank got."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, Field, Json, StringConstraints

from commval import limits
from commval.errors import InputError
from commval.evidence.job import RECEIVE, SEND, Call, Group, Trace
from commval.importers.jobs.calls import call_site, has_one_size

_PENDING_KEPT, _FINISHED_KEPT = 32, 4
"""Of each group. A rank may have queued thousands of calls."""
_MOST_KEPT = 128
_LATEST_CALLS = 64
_SHORTEST_TIMEOUT_SECONDS = 60
_PEER = re.compile(r"(?:send|recv) \d+(?:->|<-)(\d{1,9})")
_BATCH = "coalesced"
_Text = Annotated[str, StringConstraints(max_length=4096)]
_Count = Annotated[int, Field(ge=0, lt=2**63)]
_Ranks = list[Annotated[int, Field(ge=0, lt=limits.JOB_RANKS)]]
Entry = dict[str, Any]


class Recording(NamedTuple):
    trace: Trace | None
    """None if it has no entries."""
    groups: dict[str, Group]


class _Config(BaseModel):
    desc: _Text = ""
    ranks: Json[_Ranks] | _Ranks = []


class _Entry(BaseModel):
    """What is read of the entries that are kept."""

    process_group: tuple[_Text, _Text]
    profiling_name: _Text
    collective_seq_id: _Count
    state: _Text = ""
    input_sizes: list[list[_Count]] = []
    input_dtypes: list[_Text] = []
    frames: list[Any] = []


def recording_of(dump: object) -> Recording:
    if not isinstance(dump, dict) or dump.keys().isdisjoint(("entries", "pg_config")):
        raise InputError("is not a flight-recorder dump")
    groups = {}
    for name, given in (dump.get("pg_config") or {}).items():
        config = _Config.model_validate(given)
        groups[str(name)] = Group(config.desc, tuple(config.ranks))
    entries = dump.get("entries") or []
    if entries and "collective_seq_id" not in entries[0]:
        raise InputError("is a dump of PyTorch 2.3 or older, which lacks collective_seq_id")
    for name, title in {tuple(entry["process_group"]) for entry in entries}:
        groups.setdefault(str(name), Group(str(title)))
    if any(entry.get("retired") for entry in entries):
        return Recording(_trace(entries), groups)
    statuses = dump.get("pg_status") or {}
    if trace := _trace(entries) if (entries := _without_leftovers(entries, statuses)) else None:
        trace.just_finished = _is_uncounted(entries, statuses)
    return Recording(trace, groups)


def _is_uncounted(entries: list[Entry], statuses: dict[str, Entry]) -> bool:
    """Whether the watchdog has yet to count a collective that is no longer among the active."""
    oldest = {str(entry.get("pg_id")): entry for entry in reversed(entries)}
    return any(
        0 < int(statuses[key]["last_completed_collective"]) < entry["collective_seq_id"] - 1
        for key, entry in oldest.items()
        if key in statuses and not entry.get("p2p_seq_id")
    )


def _without_leftovers(entries: list[Entry], statuses: dict[str, Entry]) -> list[Entry]:
    """A dump of only the active calls keeps those of finished batches, without their states."""
    kept: list[Entry] = []
    batched, following = set(), None
    for entry in reversed(entries):
        number = entry.get("record_id", 0)
        if _is_p2p(entry) and following not in (None, number + 1, number):
            batched.add(entry["process_group"][0])
        else:
            kept.append(entry)
            following = number
    kept.reverse()
    while kept and _is_p2p(last := kept[-1]):
        status = statuses.get(str(last.get("pg_id")), {})
        issued = status.get("last_enqueued_collective", 0)
        is_idle = issued == status.get("last_completed_collective")
        if not (is_idle or last["process_group"][0] in batched):
            break
        kept.pop()
    return kept


def _trace(entries: list[Entry]) -> Trace:
    first, last = entries[0], entries[-1]
    timeout = max(last.get("timeout_ms", 0) / 1e3, _SHORTEST_TIMEOUT_SECONDS)
    trace = Trace(
        calls=int(last.get("record_id", len(entries) - 1)) + 1,
        tells_completion=not last["profiling_name"].startswith("gloo:"),
        seconds=(
            first.get("time_created_ns", 0) / 1e9,
            last.get("time_created_ns", 0) / 1e9 + timeout,
        ),
    )
    calls = list(_calls(entries))[::-1]
    for entry, _ in calls:
        if not _is_p2p(entry):
            trace.issued[str(entry["process_group"][0])] = int(entry["collective_seq_id"])
    pending = [(entry, batch) for entry, batch in calls if not _is_done(batch)]
    finished = [entry for entry, batch in calls if _is_done(batch)]
    trace.pending = _first_of_each_group([entry for entry, _ in pending], _PENDING_KEPT)
    trace.finished = _first_of_each_group(finished[::-1], _FINISHED_KEPT)[::-1]
    trace.waits_in = sum(batch is pending[0][1] for _, batch in pending)
    # The watchdog retires a finished call within 100 ms, if there is a watchdog.
    retired = {bool(batch.get("retired")) for _, batch in calls if _is_done(batch)}
    trace.just_finished = retired == {True, False}
    latest = len(pending) + min(_LATEST_CALLS, len(finished) // 3)
    trace.left_its_pattern = _has_a_new_step([entry for entry, _ in calls], latest)
    return trace


def _calls(entries: list[Entry]) -> Iterator[tuple[Entry, Entry]]:
    """Each call and the entry that has its state, the newest first.

    The calls of a batch never get a state. It is in an entry of its own, which follows them.
    """
    batch: Entry | None = None
    for entry in reversed(entries):
        if entry["profiling_name"].endswith(f":{_BATCH}"):
            batch = entry
        elif batch and not _is_done(entry) and _batch_key(entry) == _batch_key(batch):
            yield entry, batch
        else:
            batch = None
            yield entry, entry


def _batch_key(entry: Entry) -> tuple[object, ...]:
    return entry["process_group"][0], entry.get("p2p_seq_id"), entry["collective_seq_id"]


def _is_p2p(entry: Entry) -> bool:
    return bool(entry["profiling_name"].partition(":")[2].startswith((SEND, RECEIVE)))


def _is_done(entry: Entry) -> bool:
    if entry.get("state") == "completed":
        return True
    return bool(entry.get("retired") and entry["profiling_name"].startswith("gloo:"))


def _first_of_each_group(entries: list[Entry], most: int) -> list[Call]:
    seen: Counter[tuple[str, str]] = Counter()
    kept: list[Call] = []
    for entry in entries:
        # Each peer counts as a group.
        key = entry["process_group"][0], entry["profiling_name"] if _is_p2p(entry) else ""
        seen[key] += 1
        if seen[key] <= most and len(kept) < _MOST_KEPT:
            kept.append(_call(_Entry.model_validate(entry)))
    return kept


def _call(entry: _Entry) -> Call:
    name = entry.profiling_name.rpartition(":")[2]
    site = call_site(
        (each["filename"], int(each["line"]), str(each["name"])) for each in entry.frames
    )
    call = Call(entry.process_group[0], entry.collective_seq_id, name, site=site)
    call = call._replace(started=entry.state == "started")
    if name.startswith((SEND, RECEIVE)):
        peer = _PEER.fullmatch(name)
        call = call._replace(number=0, name=name[:4], peer=int(peer[1]) if peer else None)
    if not has_one_size(call.name):
        return call
    elements = sum(map(math.prod, entry.input_sizes)) if entry.input_sizes else None
    return call._replace(elements=elements, dtype=next(iter(entry.input_dtypes), None))


def _has_a_new_step(entries: list[Entry], latest: int) -> bool:
    """Whether one of the latest calls follows another, or a run of them, as it never has."""
    steps: list[object] = []
    before: object = None
    run = 0
    for entry in entries:
        name = entry["profiling_name"]
        sizes = repr(entry.get("input_sizes")) if "all_to_all" not in name else ""
        this = entry["process_group"][0], name, sizes, repr(entry.get("input_dtypes"))
        steps.append((before, run, this))
        before, run = this, run + 1 if this == before else 1
    return not set(steps[len(steps) - latest :]) <= set(steps[: len(steps) - latest])
