"""A validation that release 0.1.0 began is finished by this operator.

mid-run.json is what that operator had stored in the lab when it was stopped: rack a had failed, b
awaited comparison, c was running and d waiting. The log is what c's launcher then printed.
"""

import base64
import gzip
import json
from pathlib import Path

import pytest

from commval.catalogue.plan import Plan
from commval_operator.model import names, stored
from tests.operator.cluster import Cluster
from tests.released.holding import assert_holds

FORMATS = {
    stored.ROSTER_KEY: stored.Roster,
    stored.RUN_KEY: stored.Run,
    stored.PLAN_KEY: Plan,
    stored.RESULT_KEY: stored.Result,
    stored.REPORT_KEY: stored.StoredReport,
}


@pytest.fixture
def old():
    return json.loads((Path(__file__).parents[2] / "released/0.1.0/mid-run.json").read_text())


def documents(old):
    """Each stored text, with its format."""
    for item in old["configMaps"]:
        for key, text in item.get("data", {}).items():
            if key != "group":
                yield FORMATS.get(key, stored.NodeRecord), text
        for key, packed in item.get("binaryData", {}).items():
            yield FORMATS[key], gzip.decompress(base64.b64decode(packed))
    for node in old["nodes"]:
        if text := node["metadata"].get("annotations", {}).get(names.QUARANTINE_ANNOTATION):
            yield stored.Quarantine, text


def test_all_that_it_stored_opens_whole(old):
    for model, text in documents(old):
        assert_holds(json.loads(stored.to_text(stored.from_text(model, text))), json.loads(text))
    seen = {model for model, _ in documents(old)}
    assert seen == {*FORMATS.values(), stored.NodeRecord, stored.Quarantine}


def test_its_validation_is_finished_and_its_quarantine_lifted_by_a_retest(old):
    cluster = Cluster.restored(old["validation"], old["configMaps"], old["nodes"])
    assert cluster.failing == cluster.quarantined == ["a-tray-2"]
    cluster.logs["upgrade-c"] = old["launcherLog"].encode()
    cluster.operate()
    cluster.end("upgrade", "d")

    validation = cluster.validations["upgrade"]
    verdicts = {group.name: group.verdict for group in cluster.report("upgrade").groups}
    assert verdicts == {"a": "Failed", "b": "Passed", "c": "Passed", "d": "Passed"}
    assert (validation.status.phase, validation.status.suspects) == ("Failed", "a-tray-2 GPU 1")
    assert cluster.failing == cluster.quarantined == ["a-tray-2"]
    assert len(cluster.passed) == 7

    target = {"nodeNames": ["a-tray-1", "a-tray-2"]}
    # It stored no cases, so any of the standard ones may have failed.
    for profile, left in (("quick", ["a-tray-2"]), ("standard", [])):
        status = cluster.validate(profile, workloads=None, profile=profile, target=target)
        assert (status.phase, cluster.failing) == ("Passed", left)
    assert cluster.failing == cluster.quarantined == []
