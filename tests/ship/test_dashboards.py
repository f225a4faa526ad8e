"""Every query of the committed dashboards, on a real Prometheus that scrapes the operator."""

import json
import re
import time
from string import Template

import pytest

from lab.release import CHART
from lab.simulated_network import SlowNic
from lab.simulated_rack import Corrupts, SlowGpu
from lab.waiting import wait_for
from tests.ship.racks import WORKLOADS, Racks
from tests.ship.scraping import catch_up, start_prometheus

pytestmark = pytest.mark.lab

PASSED, INCONCLUSIVE, FAILED = 0, 1, 2


class Dashboard:
    """Asks Prometheus what Grafana would."""

    def __init__(self, lab, name, **variables):
        self._prometheus = lab.prometheus
        self._content = json.loads((CHART / "dashboards" / f"{name}.json").read_text())
        self._variables = {"namespace": lab.namespace, "rehearsals": "0", **variables}
        self.panels = {panel["title"]: panel for panel in self._content["panels"]}

    def ask(self, target):
        """The labels and last value of each series."""
        query = Template(target["expr"]).substitute(self._variables)
        if target["instant"]:
            return self._prometheus.query(query)
        window = {"start": str(time.time() - 2), "end": str(time.time()), "step": "1"}
        result = self._prometheus.get("query_range", query=query, **window)["result"]
        return [(series["metric"], float(series["values"][-1][1])) for series in result]

    def values(self, title, label=None, column=0):
        answer = self.ask(self.panels[title]["targets"][column])
        return {labels[label]: value for labels, value in answer} if label else answer[0][1]

    def choices(self):
        choices = {}
        for variable in self._content["templating"]["list"]:
            if variable["type"] == "query":
                query = Template(variable["query"]).substitute(self._variables)
                series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", query).groups()
                choices[variable["name"]] = self._prometheus.get(
                    f"label/{label}/values", **{"match[]": series}
                )
        return choices


def check_every_panel_gets_data(dashboard):
    for title, panel in dashboard.panels.items():
        assert panel["targets"], title
        for target in panel["targets"]:
            answer = dashboard.ask(target)
            assert answer, f"{title}: no data for {target['expr']}"
            found = {label for labels, _ in answer for label in labels}
            if panel["type"] == "table":
                columns = panel["transformations"][-1]["options"]["renameByName"]
                assert found == {name for name in columns if not name.startswith("Value")}, title
            else:
                assert found >= set(re.findall(r"{{(\w+)}}", target["legendFormat"])), title


def test_the_dashboards_show_the_fleet_as_it_is(lab):
    start_prometheus(lab)
    racks = Racks(lab, "good", "bad", "untested", "rehearsed")
    racks.faults = {"bad": [SlowGpu(rank=6, deficit=0.2)], "rehearsed": [Corrupts(rank=0)]}
    racks.silent = {"untested"}
    racks.start("trial", "rehearsed", backend="cpu", workloads=[{"type": "mnnvl-bandwidth"}])
    # Its GPU fails again after it was cleared.
    assert racks.validate("nightly", "bad") == "Failed"
    fault = racks.faults.pop("bad")
    assert racks.validate("nightly", "bad") == "Passed"
    racks.faults["bad"] = fault
    lab.kubectl("taint", "node", "untested-tray-1", "commval.dev/unvalidated=true:NoSchedule")
    assert racks.validate("nightly", "good", "bad", "untested") == racks.phase("trial") == "Failed"
    catch_up(lab)

    fleet, rack = Dashboard(lab, "fleet"), Dashboard(lab, "rack", group="bad")
    assert rack.choices() == {
        "namespace": [lab.namespace],
        "group": ["bad", "good", "rehearsed", "untested"],
    }
    verdicts = {"good": PASSED, "bad": FAILED, "untested": INCONCLUSIVE}
    assert fleet.values("Racks", "group") == verdicts
    with_rehearsals = Dashboard(lab, "fleet", rehearsals="1")
    assert with_rehearsals.values("Racks", "group") == {**verdicts, "rehearsed": FAILED}
    for verdict in ("passed", "inconclusive", "failed"):
        assert fleet.values(f"Racks {verdict}") == 1
    margins = fleet.values("Racks", "group", column=2)
    assert fleet.values("Lowest bandwidth") == margins["bad"] < margins["good"]
    [(suspect, _)] = fleet.ask(fleet.panels["Suspects"]["targets"][0])
    assert (suspect["node"], suspect["gpu"], suspect["report"]) == ("bad-tray-2", "2", "nightly")
    unvalidated = fleet.ask(fleet.panels["Held and untested trays"]["targets"][0])
    assert {labels["node"]: labels["state"] for labels, _ in unvalidated} == {
        "untested-tray-1": "held",
        **dict.fromkeys(["untested-tray-2", *racks.trays["rehearsed"]], "never-tested"),
    }
    assert fleet.values("GPUs that have failed repeatedly", "node") == {"bad-tray-2": 2}
    assert fleet.values("Versions", "driver") == {"580.95.05": 4}
    counts = [fleet.values("Failures by kind, 7 days", "kind", column) for column in range(5)]
    assert [each["LowBandwidth"] for each in counts] == [2, 1, 0, 1, 0]
    assert 0 < fleet.values("Median repair, 7 days") == fleet.values("Longest repair, 7 days")
    assert fleet.values("GPU-hours quarantined, 7 days") == 0
    assert rack.values("Trays", "node") == {"bad-tray-1": 1, "bad-tray-2": 0}
    assert rack.values("Tray bandwidth", "node") == {"bad-tray-1": 786e9, "bad-tray-2": 628.8e9}

    racks.faults["bad"].append(SlowNic(rank=1))
    with_nics = [*WORKLOADS, {"type": "network-bandwidth"}]
    assert racks.validate("nightly-nics", "bad", workloads=with_nics) == "Failed"
    catch_up(lab)
    check_every_panel_gets_data(fleet)
    check_every_panel_gets_data(rack)
    suspects = fleet.ask(fleet.panels["Suspects"]["targets"][0])
    assert {labels.get("nic") for labels, _ in suspects} == {None, "mlx5_1"}
    speeds = rack.values("NIC bandwidth", "nic")
    assert [nic for nic, speed in speeds.items() if speed < 30e9] == ["mlx5_1"]

    # The newest result counts, but no Inconclusive hides a failure.
    racks.silent = {"bad"}
    assert racks.validate("again", "bad", "untested") == "Inconclusive"
    catch_up(lab)
    verdicts["untested"] = PASSED
    assert fleet.values("Racks", "group") == verdicts

    for name in ("nightly", "nightly-nics", "again"):
        racks.delete(name)
    results = 'commval_group_verdict{validation!="trial"}'
    wait_for(lambda: not lab.prometheus.query(results), "the results to go")
    assert fleet.values("Racks", "group") == verdicts, "the record outlasts the validations"

    for tray in racks.trays["good"]:
        lab.nodes.reboot(tray)
    wait_for(lambda: "good" not in fleet.values("Racks", "group"), "a stale rack's pass to go")
    lab.kubectl("taint", "node", "good-tray-1", "commval.dev/unvalidated=true:NoSchedule")
    wait_for(lambda: fleet.values("GPU-hours held, 7 days") > 0, "held time to count")
    stale = Dashboard(lab, "rack", group="good")
    assert list(stale.values("Trays", "node", column=1)) == racks.trays["good"]
