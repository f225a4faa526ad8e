"""Steps against an API server that refuses one kind of object and serves the rest."""

import itertools
import threading
from dataclasses import replace
from unittest.mock import create_autospec

import pytest

from commval_operator.controller.execute import StepExecutor
from commval_operator.controller.node_lister import NodeLister
from commval_operator.kube.client import ApiError, Client
from commval_operator.model import actions as do
from commval_operator.model import stored
from commval_operator.model.snapshot import Fleet, RetryState
from commval_operator.policy.reconcile import reconcile
from tests.operator.builders import (
    NOW,
    SETTINGS,
    after,
    by_name,
    rack,
    result,
    run,
    snapshot,
    validation,
    with_group,
)

TRAYS = rack("a")
NAMES = [tray.name for tray in TRAYS]


def client_with(**listings):
    def items(kind, *_, **__):
        listing = listings.get(kind.plural, [])
        if isinstance(listing, ApiError):
            raise listing
        return listing

    client = create_autospec(Client, instance=True)

    def pages(kind, *_, **__):
        version = {"resourceVersion": "1"}
        listing = [each | {"metadata": each["metadata"] | version} for each in items(kind)]
        return [{"metadata": version, "items": listing}]

    client.items.side_effect, client.pages.side_effect = items, pages
    stamps = {"namespace": "ns", "name": "n", "uid": "u", "creationTimestamp": NOW.isoformat()}
    metadata = stamps | {"resourceVersion": "2", "labels": {}}
    client.patch.side_effect = lambda *args: args[3] | {"metadata": metadata}
    return client


@pytest.mark.parametrize(
    ("seconds", "code", "settled"), [(1800, 403, False), (1801, 403, True), (1801, 429, False)]
)
def test_a_record_that_is_always_refused_does_not_keep_the_turn(seconds, code, settled):
    retry = RetryState(do.CommitResult, "refused", code, after(-seconds))
    state = {"run": run(NAMES), "version": "1", "result": result(nodes=NAMES), "retry": retry}
    stuck = with_group(validation(TRAYS, age=9999), "a.1", **state)
    seen = snapshot(TRAYS, stuck, nodes=by_name(TRAYS))
    (step,) = (each for each in reconcile(seen).steps if each.group)
    client = client_with()
    client.create.side_effect = ApiError(code, "exceeded quota")
    executor = StepExecutor(step, client, SETTINGS, lambda: NOW)
    if not settled:
        with pytest.raises(ApiError):
            executor.run()
        return
    executor.run()
    saved = stored.from_text(stored.Result, client.patch.call_args.args[3]["data"]["result.json"])
    assert saved.settled
    assert saved.node_actions == ["rack: the record was not updated: exceeded quota"]


def listed(client, *moments):
    """The lister, once it has listed nodes and their usage at each of these times."""
    ended, now = threading.Semaphore(0), NOW
    lister = NodeLister(client, SETTINGS, lambda: now, ended.release)
    for now in moments or [NOW]:  # noqa: B007
        lister.start(usage=True)
        ended.acquire()
        lister.collect()
    return lister


def test_usage_that_cannot_be_read_holds_up_only_those_who_need_it():
    nodes = [{"metadata": {"name": "a-00"}}]
    lister = listed(client_with(nodes=nodes, pods=ApiError(504, "too slow")))
    assert (list(lister.fleet.nodes), lister.fleet.busy) == (["a-00"], None)
    assert lister.retry.message == "too slow"

    idle = validation(TRAYS, "idle", age=9, target={"onlyIdle": True})
    seen = snapshot(TRAYS, replace(idle, roster=None, groups={}), validation(TRAYS, backend="cpu"))
    retry = RetryState(Fleet, "too slow", 504, NOW)
    steps = reconcile(replace(seen, fleet=replace(seen.fleet, busy=None), fleet_retry=retry))
    assert [step.group.object_name for step in steps.steps if step.group] == ["v-a.1"]


def test_a_monitors_claim_makes_no_tray_busy():
    def claim(pool, **extra):
        device = {"driver": "gpu.nvidia.com", "pool": pool, "device": "gpu-0", **extra}
        status = {"allocation": {"devices": {"results": [device]}}}
        return {"metadata": {"name": pool, "namespace": "jobs"}, "status": status}

    claims = [claim("a-00"), claim("a-01", adminAccess=True)]
    assert listed(client_with(resourceclaims=claims)).fleet.busy.keys() == {"a-00"}


@pytest.mark.parametrize("suspend", [False, True])
def test_a_failure_that_nobody_retried_ends_no_validation(suspend):
    waiting = validation(TRAYS, age=7200, suspend=suspend)
    long_ago = RetryState(Fleet, "HTTP 500", 500, after(-3600), after(-3599))
    steps = reconcile(snapshot(TRAYS, waiting, fleet=None, fleet_retry=long_ago)).steps
    phases = [a.status.phase for s in steps for a in s.actions if isinstance(a, do.WriteStatus)]
    assert phases == ["Pending"]


@pytest.mark.parametrize(("gap", "since"), [(60, 0), (3600, 3600)])
def test_failures_far_apart_are_not_one_long_failure(gap, since):
    lister = listed(client_with(nodes=ApiError(500, "no")), NOW, after(gap))
    assert lister.retry.since == after(since)


def test_no_turn_is_given_from_nodes_listed_before_a_quarantine_or_before_the_validation():
    def starts(fleet, **fields):
        steps = reconcile(snapshot(TRAYS, replace(validation(TRAYS), **fields), fleet=fleet)).steps
        return any(step.group for step in steps)

    ended, ticks = threading.Semaphore(0), map(after, itertools.count())
    lister = NodeLister(client_with(), SETTINGS, ticks.__next__, ended.release)
    lister.start(usage=True)
    ended.acquire()
    lister.collect()
    assert starts(lister.fleet)
    assert not starts(lister.fleet, first_seen=after(60))
    lister.invalidate()
    lister.collect()
    assert not starts(lister.fleet)
