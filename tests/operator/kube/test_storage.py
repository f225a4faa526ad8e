"""stored-v1.json is what version 1 wrote. It is never regenerated: every release must open it."""

import base64
import json
import random
from pathlib import Path

import pytest

from commval import limits
from commval.catalogue.plan import Plan
from commval.judge import judge_group
from commval_operator.kube.storage import GroupStore, parse_config_map, write_records
from commval_operator.model import stored
from commval_operator.model.names import record_name
from commval_operator.model.records import NodeRecord, Quarantine
from commval_operator.policy.results.summary import summarise
from lab.simulated_rack import Noise, SlowGpu, rack_evidence, rack_plan
from tests.operator.builders import (
    NOW,
    health_of,
    rack,
    validation,
)
from tests.operator.memory_api import MemoryApi, MemoryClient


@pytest.fixture
def v1():
    return json.loads((Path(__file__).parents[1] / "stored-v1.json").read_text())


def test_version_1_still_opens(v1):
    roster = parse_config_map(v1["roster"])
    assert roster.roster.groups[0].nodes == ["r-00", "r-01"]
    assert roster.object_names == {"r": v1["running"]["metadata"]["name"]}
    assert parse_config_map(v1["running"]).run.workers == {"r-00": "u0", "r-01": "u1"}
    assert stored.from_binary(Plan, v1["running"]["binaryData"][stored.PLAN_KEY]).world_size == 8
    result = parse_config_map(v1["judged"]).result
    assert (result.verdict, str(result.findings[0].suspects[0])) == ("Failed", "r-01 GPU 1")
    report = stored.from_binary(stored.StoredReport, v1["judged"]["binaryData"][stored.REPORT_KEY])
    assert report.report.findings[0].kind == "LinkDown"
    records = parse_config_map(v1["record"]).nodes
    assert (records["r-00"].last_pass, records["r-01"].failures[0].kind) == (NOW, "LinkDown")
    assert stored.from_text(Quarantine, v1["quarantine"]).tainted


def test_a_field_from_a_later_release_is_ignored(v1):
    data = v1["judged"]["data"]
    data[stored.RESULT_KEY] = data[stored.RESULT_KEY].replace('"kind"', '"new":1,"kind"')
    assert parse_config_map(v1["judged"]).result.verdict == "Failed"


@pytest.mark.parametrize("text", ["", "{", "[]", '{"version": 1}', '{"version": 3}'])
def test_damage_never_passes_and_spoils_nothing_else(v1, text):
    v1["judged"]["data"][stored.RESULT_KEY] = v1["running"]["data"][stored.RUN_KEY] = text
    v1["record"]["data"]["r-00"] = text
    v1["roster"]["binaryData"][stored.ROSTER_KEY] = base64.b64encode(text.encode()).decode()
    assert parse_config_map(v1["judged"]).result.verdict == "Inconclusive"
    assert parse_config_map(v1["running"]).run.stopping_since
    damaged, other = map(parse_config_map(v1["record"]).nodes.get, ["r-00", "r-01"])
    assert (damaged.unreadable, damaged.is_sound) == (text, False)
    assert (other.unreadable, len(other.failures)) == (None, 1)
    assert parse_config_map(v1["roster"]) is None


def judged(*faults):
    plan = rack_plan(nodes=2)
    return judge_group(plan, rack_evidence(plan, *faults, noise=Noise(0, 0, 0)))


def test_a_report_over_the_limit_is_cut_to_fit_and_keeps_its_findings():
    report, owner, api = judged(SlowGpu(5)), validation(rack("a")), MemoryApi(lambda: NOW)
    chance = random.Random(0)
    report.workloads[1].measurements[0].rank_times_us = [chance.random() for _ in range(150_000)]
    GroupStore(MemoryClient(api), owner.meta, owner.groups["a.1"]).save_result(
        summarise(report, None, NOW), report
    )
    (config_map,) = api.list("configmaps")
    encoded = config_map["binaryData"][stored.REPORT_KEY]
    kept = stored.from_binary(stored.StoredReport, encoded).report
    assert len(base64.b64decode(encoded)) <= limits.STORED_REPORT_BYTES
    assert kept.findings == report.findings
    assert "Left out to fit" in kept.notes[-1]


def test_a_record_is_written_to_the_config_map_of_its_own_group():
    api = MemoryApi(lambda: NOW)
    entries = {name: NodeRecord(group=name[0]) for name in ("a-0", "b-0", "a-1")}
    write_records(MemoryClient(api), health_of().writes(entries))
    assert {each["metadata"]["name"]: list(each["data"]) for each in api.list("configmaps")} == {
        record_name("a"): ["a-0", "a-1"],
        record_name("b"): ["b-0"],
    }
