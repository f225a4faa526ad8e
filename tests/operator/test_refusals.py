"""Steps against an API server that refuses one kind of object and serves the rest."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest.mock import create_autospec

import pytest

from commval_operator import actions as do
from commval_operator import names, stored
from commval_operator.apply import Application
from commval_operator.client import ApiError, Client
from commval_operator.dispatch import Dispatcher
from commval_operator.observe import NamespaceObserver
from commval_operator.reconcile import reconcile
from commval_operator.world import Setback
from tests.operator.builders import (
    NOW,
    SETTINGS,
    after,
    finding,
    rack,
    result,
    run,
    validation,
    with_group,
    world,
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
    client.items.side_effect = items
    stamps = {"namespace": "ns", "name": "n", "uid": "u", "creationTimestamp": NOW.isoformat()}
    metadata = stamps | {"resourceVersion": "2", "labels": {}}
    client.patch.side_effect = lambda *args: args[3] | {"metadata": metadata}
    return client


@pytest.mark.parametrize(
    ("seconds", "code", "settled"), [(1800, 403, False), (1801, 403, True), (1801, 429, False)]
)
def test_a_record_that_is_always_refused_does_not_keep_the_turn(seconds, code, settled):
    setback = Setback(do.Settle, "refused", code, after(-seconds))
    state = {"run": run(NAMES), "version": "1", "result": result(nodes=NAMES), "setback": setback}
    stuck = with_group(validation(TRAYS, age=9999), "a.1", **state)
    (step,) = (each for each in reconcile(world(TRAYS, stuck)).steps if each.group)
    client = client_with()
    client.ensure.side_effect = ApiError(code, "exceeded quota")
    application = Application(step, client, SETTINGS, lambda: NOW)
    if not settled:
        with pytest.raises(ApiError):
            application.run()
        return
    application.run()
    saved = stored.from_text(stored.Result, client.patch.call_args.args[3]["data"]["result.json"])
    assert saved.settled
    assert saved.node_actions == ["rack: the record was not updated: exceeded quota"]


def reading_usage(client):
    clock = map(after, itertools.count()).__next__
    return Application(do.Step((do.ReadFleet(with_usage=True),)), client, SETTINGS, clock)


def test_usage_that_cannot_be_read_holds_up_only_those_who_need_it():
    nodes = [{"metadata": {"name": "a-00"}}]
    application = reading_usage(client_with(nodes=nodes, pods=ApiError(504, "too slow")))
    with pytest.raises(ApiError):
        application.run()
    assert (list(application.fleet.nodes), application.fleet.busy) == (["a-00"], None)
    assert application.fleet_took == after(1) - after(0)

    idle = validation(TRAYS, "idle", age=9, target={"onlyIdle": True})
    seen = world(TRAYS, replace(idle, roster=None, groups={}), validation(TRAYS))
    setback = Setback(do.ReadFleet, "too slow", 504, NOW)
    steps = reconcile(replace(seen, fleet=replace(seen.fleet, busy=None), fleet_setback=setback))
    assert [step.group.object_name for step in steps.steps if step.group] == ["v-a.1"]


def test_a_monitors_claim_makes_no_tray_busy():
    def claim(pool, **extra):
        device = {"driver": "gpu.nvidia.com", "pool": pool, "device": "gpu-0", **extra}
        return {"status": {"allocation": {"devices": {"results": [device]}}}}

    claims = [claim("a-00"), claim("a-01", adminAccess=True)]
    application = reading_usage(client_with(resourceclaims=claims))
    application.run()
    assert application.fleet.busy == {"a-00"}


@pytest.mark.parametrize("suspend", [False, True])
def test_a_failure_that_nobody_retried_ends_no_validation(suspend):
    waiting = replace(validation(TRAYS, age=7200, suspend=suspend), fleet_is_fresh=False)
    long_ago = Setback(do.ReadFleet, "HTTP 500", 500, after(-3600), after(-3599))
    steps = reconcile(world(TRAYS, waiting, fleet_setback=long_ago)).steps
    phases = [a.status.phase for s in steps for a in s.actions if isinstance(a, do.WriteStatus)]
    assert phases == ["Pending"]


@pytest.mark.parametrize(("gap", "since"), [(60, 0), (3600, 3600)])
def test_failures_far_apart_are_not_one_long_failure(gap, since):
    ended = threading.Semaphore(0)
    dispatcher, client = Dispatcher(ended.release), client_with(nodes=ApiError(500, "no"))
    for now in (NOW, after(gap)):
        dispatcher.start(reading_usage(client), now)
        ended.acquire()
        dispatcher.collect(now)
    assert dispatcher.setback(do.FLEET_KEY).since == after(since)


def test_a_refused_patch_does_not_void_the_reading_of_the_fleet():
    owner = validation(TRAYS, onFailure={"action": "Taint"})
    group = replace(owner.groups["a.1"], result=result(finding("a")))
    client = client_with()
    client.get.return_value = {"metadata": {"name": "a", "resourceVersion": "1"}}
    client.patch.side_effect = ApiError(403, "denied")
    step = do.Step((do.Settle({}),), owner, group)
    application = Application(step, client, SETTINGS, lambda: NOW)
    with pytest.raises(ApiError):
        application.run()
    assert not application.changed_nodes


def test_a_namespace_lacks_records_until_it_is_read_after_its_last_write():
    client = client_with()
    client.get.side_effect = ApiError(500, "no")
    with ThreadPoolExecutor(1) as pool:
        observer = NamespaceObserver(client, "ns", pool, NOW)
        assert observer.lacks_records
        observer.refresh(NOW)
        assert not observer.lacks_records
        observer.stale_config_maps.add("v-a.1")
        assert not observer.lacks_records
        observer.stale_config_maps.add(names.record_name("rack"))
        with pytest.raises(ApiError):
            observer.refresh(NOW)
        assert observer.lacks_records
