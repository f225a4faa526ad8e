"""The lab's Prometheus, set up as the chart's ServiceMonitor and PrometheusRule would."""

import json
import time

from lab.waiting import wait_for
from tests.ship.chart import one, render

# Only the waits are shortened. The expressions and their limits are the chart's defaults.
_AT_ONCE = {
    "enabled": True,
    "rackInconclusive": {"for": "0s"},
    "operatorRefused": {"for": "0s"},
    "gateNotReady": {"for": "0s"},
    "rackNotValidated": {"for": "0s"},
    "bandwidthDrifting": {"for": "0s", "interval": "1s"},
}


def start_prometheus(lab, limits=(), **operator_down):
    wait_for(lambda: 'group="' not in lab.operator.metrics(), "an earlier test's results to go")
    settings = {**_AT_ONCE, **dict(limits), "operatorDown": {"for": "0s", **operator_down}}
    objects = render({"prometheusRule": settings}, namespace=lab.namespace)
    rules = lab.folder / "rules.yml"
    rules.write_text(json.dumps(one(objects, "PrometheusRule")["spec"]))
    job = one(objects, "Service")["metadata"]["name"]
    labels = {"namespace": lab.namespace, "pod": "operator"}
    lab.prometheus.start({job: lab.operator.metrics_address}, [rules], labels)


def catch_up(lab):
    """Waits for a scrape that starts after now, and then for every rule to have seen it."""
    now = time.time()
    wait_for(lambda: lab.prometheus.query(f"timestamp(up) > {now}"), "a scrape")
    # Two more rounds, as a round that has begun may have missed the scrape.
    for _ in range(2):
        before = _evaluations(lab)
        wait_for(lambda seen=before: not _evaluations(lab) & seen, "the rules to run")


def _evaluations(lab):
    groups = lab.prometheus.get("rules")["groups"]
    for rule in (rule for group in groups for rule in group["rules"]):
        assert rule["health"] != "err", rule
    return {(group["name"], group["lastEvaluation"]) for group in groups}
