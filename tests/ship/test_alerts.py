"""The chart's rules, on a real Prometheus that scrapes the operator."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from commval_operator.model import names
from commval_operator.model.records import NodeRecord
from commval_operator.model.stored import from_text, to_text
from lab.nodes import RACK_LABEL, clique_of
from lab.simulated_rack import Corrupts, SlowGpu
from lab.waiting import wait_for
from tests.operator.stage import age_nodes
from tests.ship.racks import WORKLOADS, Racks
from tests.ship.scraping import catch_up, start_prometheus

pytestmark = pytest.mark.lab

FAILED, INCONCLUSIVE = "CommvalRackFailed", "CommvalRackInconclusive"
STALE, DRIFTING = "CommvalRackNotValidated", "CommvalBandwidthDrifting"
DOWN, REFUSED = "CommvalOperatorDown", "CommvalOperatorRefused"


def key(labels):
    return labels["alertname"], labels.get("group")


def firing(lab):
    catch_up(lab)
    return {key(alert["labels"]): alert for alert in lab.prometheus.alerts()}


def ever_fired(lab):
    series = lab.prometheus.get("series", **{"match[]": "ALERTS"})
    return {key(labels) for labels in series}


def backdate_last_pass(lab, rack, tray, hours):
    record = names.record_name(rack)
    entry = from_text(NodeRecord, lab.api.get("ConfigMap", record)["data"][tray])
    older = entry.model_copy(update={"last_pass": entry.tested_at - timedelta(hours=hours)})
    lab.api.patch("ConfigMap", record, {"data": {tray: to_text(older)}})


def backdate_wait(lab, tray, minutes):
    def waiting():
        ledgers = lab.api.list("ConfigMap", labels="commval.dev/stores=gate")
        return [each for each in ledgers if "pending" in each["data"].get(tray, "")]

    def set_back():
        (ledger,) = waiting()
        entry = json.loads(ledger["data"][tray])
        if entry["pending"]["since"] == since:
            return True
        entry["pending"]["since"] = since
        lab.api.patch("ConfigMap", ledger["metadata"]["name"], {"data": {tray: json.dumps(entry)}})
        return False

    since = f"{datetime.now(UTC) - timedelta(minutes=minutes):%Y-%m-%dT%H:%M:%SZ}"
    wait_for(waiting, f"{tray} to wait")
    # The operator may write the entry at the same moment.
    wait_for(set_back, "the older time to stay", interval=0.5)


def test_each_alert_on_verdicts_and_on_the_operator_fires_when_it_should_and_only_then(lab):
    start_prometheus(lab)
    racks = Racks(lab, "good", "old", "bad", "slow", "untested", "rehearsed", "rehearsed-too")
    racks.faults = {"bad": [SlowGpu(rank=6, deficit=0.2)], "rehearsed": [Corrupts(rank=0)]}
    racks.speeds = {"slow": 0.3}
    racks.silent = {"untested", "rehearsed-too"}
    racks.start("trial", "rehearsed", "rehearsed-too", backend="cpu", workloads=WORKLOADS[:1])
    racks.validate("nightly", "good", "old", "bad", "slow", "untested")
    assert racks.phase("trial") == "Failed"

    alerts = firing(lab)
    pages = {(FAILED, "bad"), (FAILED, "slow")}
    assert set(alerts) == {*pages, (INCONCLUSIVE, "untested")}
    assert {key: alert["annotations"]["summary"] for key, alert in alerts.items()} == {
        (FAILED, "bad"): "Rack bad failed: LowBandwidth on bad-tray-2 GPU 2",
        (FAILED, "slow"): "Rack slow failed: LowBandwidth across the group",
        (INCONCLUSIVE, "untested"): "Rack untested could not be tested: SetupError",
    }
    page = alerts[FAILED, "bad"]
    shown = lab.run(*page["annotations"]["description"].partition("run: ")[2].split())
    assert (shown.returncode, "bad-tray-2" in shown.stdout) == (1, True), shown.stderr

    lab.operator.stop()
    assert set(firing(lab)) == {*pages, (DOWN, None)}
    backdate_last_pass(lab, "good", "good-tray-1", hours=71)
    backdate_last_pass(lab, "old", "old-tray-1", hours=73)
    backdate_last_pass(lab, "bad", "bad-tray-2", hours=73)
    lab.operator.start()
    alerts = firing(lab)
    assert set(alerts) == {*pages, (INCONCLUSIVE, "untested"), (STALE, "old")}
    assert alerts[FAILED, "bad"]["activeAt"] == page["activeAt"], "a restart must not page again"
    assert alerts[STALE, "old"]["annotations"]["summary"] == (
        "Rack old has 1 tray(s) with no pass in 72 h"
    )

    # Passes under another name end the alerts. A run that could not test does not.
    racks.faults, racks.silent = {}, {"slow"}
    racks.validate("retest", "old", "bad", "slow", "untested")
    assert set(firing(lab)) == {(FAILED, "slow"), (INCONCLUSIVE, "slow")}
    assert ever_fired(lab) == {*alerts, (DOWN, None), (INCONCLUSIVE, "slow")}

    lab.proxy.before.append(lambda request: 403 if request.writes else None)
    racks.start("refused", "good")
    wait_for(lambda: (REFUSED, None) in firing(lab), "the alert on refused writes")
    lab.proxy.before.clear()


def test_the_alerts_on_gates_and_on_untested_nodes(lab):
    """The operator has no nodeActions here, so the gate tests and cannot hold."""
    waiting, untested = "CommvalGateWaiting", "CommvalNodeNeverTested"
    not_ready = ("CommvalGateNotReady", None)
    limits = {"gateWaiting": {"afterAttempts": 1}, "nodeNeverTested": {"after": "1s"}}
    start_prometheus(lab, limits)
    racks = Racks(lab, "good", "bad", "silent", "off", "just-off", "forgotten")
    racks.faults, racks.silent = {"bad": [Corrupts(rank=0)]}, {"silent"}
    spec = {"template": {"spec": {"profile": "quick", "workloads": WORKLOADS}}, "batchWindow": 1}
    spec["template"]["spec"]["target"] = {"rackLabel": RACK_LABEL}
    head = {"apiVersion": "commval.dev/v1alpha1", "kind": "CommValidationGate"}
    age_nodes()
    lab.api.create(head | {"metadata": {"name": "gate"}, "spec": spec})
    wait_for(lambda: "conditions" in lab.api.get(head["kind"], "gate")["status"], "the gate")
    for rack in ("off", "just-off"):
        lab.nodes.set_ready(racks.trays[rack][0], False)
    for rack in racks.trays.keys() - {"forgotten"}:
        lab.nodes.reboot(racks.trays[rack][0])
    for rack, minutes in (("off", 121), ("just-off", 110), ("bad", 121)):
        backdate_wait(lab, racks.trays[rack][0], minutes)

    def seen():
        return {each for each in firing(lab) if each[0] != INCONCLUSIVE}

    # Without the chart's rackLabel, a rack that has no record goes by its clique.
    never = {(untested, clique_of(rack)) for rack in ("silent", "off", "just-off", "forgotten")}
    stuck = {(waiting, clique_of(rack)) for rack in ("silent", "off")}
    wait_for(lambda: seen() == {*never, *stuck, not_ready, (FAILED, "bad")}, "the alerts")
    alerts = firing(lab)
    assert alerts[not_ready]["annotations"]["summary"].endswith("NodeActionsOff")
    command = alerts[waiting, clique_of("off")]["annotations"]["description"].partition("run: ")[2]
    assert "It is NotReady" in lab.run(*command.split()).stdout

    lab.api.delete(head["kind"], "gate")
    lab.nodes.remove(racks.trays["bad"][0])
    wait_for(lambda: seen() == never, "the alerts to end with the gate and the tray")


def test_drift_is_against_a_rack_s_own_comparable_history(lab):
    start_prometheus(lab)
    racks = Racks(lab, "steady", "drifting", "broken", "collective", "busy", "small", "unjudged")
    lone = [{"type": "allreduce", "sizes": ["1Gi"]}]

    def night(idle_trays):
        target = {"rackLabel": RACK_LABEL, "nodeNames": racks.trays["collective"] + idle_trays}
        racks.delete("idle")
        racks.start("idle", target=target, workloads=lone)
        racks.delete("small")
        racks.start("small", "small", workloads=[{"type": "allreduce", "sizes": ["1Ki"]}])
        racks.delete("strict")
        racks.start("strict", "unjudged", workloads=lone, requireBaseline=True)
        racks.validate("nightly", "steady", "drifting", "broken")
        phases = [racks.phase(name) for name in ("idle", "small", "strict")]
        assert phases == ["Passed", "Passed", "Inconclusive"]
        catch_up(lab)
        # The history is seconds long here, so a new speed soon becomes the median.
        return ever_fired(lab) - {(DOWN, None), (INCONCLUSIVE, "unjudged")}

    assert night(racks.trays["busy"]) == set()
    racks.speeds = {
        "steady": 0.97,
        "drifting": 0.95,
        "collective": 0.95,
        "broken": 0.5,
        "busy": 0.8,
        "small": 0.9,
        "unjudged": 0.9,
    }
    assert night(racks.trays["busy"][:1]) == {
        (DRIFTING, "drifting"),
        (DRIFTING, "collective"),
        (FAILED, "broken"),
    }
    recorded = 'commval:comparable_bandwidth_bytes_per_second:min{group="drifting", node!=""}'
    assert [speed for _, speed in lab.prometheus.query(recorded)] == [746.7e9] * 2, (
        "95% of 786 GB/s"
    )
    left_out = '{group=~"small|unjudged"}'
    exported = lab.prometheus.query(f"commval_bus_bandwidth_bytes_per_second{left_out}")
    assert {labels["group"] for labels, _ in exported} == {"small", "unjudged"}
    assert not lab.prometheus.query(f"commval:comparable_bandwidth_bytes_per_second:min{left_out}")


@pytest.mark.exhaustive
def test_an_operator_that_answers_scrapes_but_does_no_work_is_down(lab):
    start_prometheus(lab, stalledSeconds=30)
    assert not firing(lab)
    lab.proxy.before.append(lambda _: 500)
    wait_for(lambda: set(firing(lab)) == {(DOWN, None)}, "the alert")
    assert lab.prometheus.query("up == 1")
