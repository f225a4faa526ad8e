"""Steps against an API server that refuses one kind of object and serves the rest."""

from dataclasses import replace
from unittest.mock import create_autospec

import pytest

from commval_operator import actions as do
from commval_operator import stored
from commval_operator.apply import Application
from commval_operator.client import ApiError, Client
from commval_operator.reconcile import reconcile
from commval_operator.world import Setback
from tests.operator.builders import (
    NOW,
    SETTINGS,
    after,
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
    return Application(do.Step((do.ReadFleet(with_usage=True),)), client, SETTINGS, lambda: NOW)


def test_usage_that_cannot_be_read_holds_up_only_those_who_need_it():
    nodes = [{"metadata": {"name": "a-00"}}]
    application = reading_usage(client_with(nodes=nodes, pods=ApiError(504, "too slow")))
    with pytest.raises(ApiError):
        application.run()
    assert (list(application.fleet.nodes), application.fleet.busy) == (["a-00"], None)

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
