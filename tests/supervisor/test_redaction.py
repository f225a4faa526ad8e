"""What is hidden of the spec's `env`, and what is left alone."""

import json
from unittest.mock import Mock

import pytest

from commval.evidence.framing import (
    PLAN_VARIABLE,
    from_environment,
    plan_environment,
    plan_from_environment,
)
from commval.evidence.redaction import RedactedLines
from commval_workloads.supervisor.mpi.config import LaunchConfig
from commval_workloads.supervisor.mpi.secrecy import own_redactor
from tests.supervisor.rig import make_plan


def redactor(**values):
    plan = make_plan(env=[{"name": name, "value": value} for name, value in values.items()])
    return own_redactor(plan, LaunchConfig(Mock(), Mock(), environment=values))


@pytest.mark.parametrize(
    ("value", "text", "shown"),
    [
        ("correct-horse", "https://xcorrect-horsex@host", "https://x${KEY}x@host"),
        ("hunter2", "login hunter2, not hunter22", "login ${KEY}, not hunter22"),
        ("a.b(c)[d]\\1", "got a.b(c)[d]\\1", "got ${KEY}"),
        ("first line\nsecond line\n", "a first line\nb second line", "a ${KEY}\nb ${KEY}"),
        ("tab\there", "ValueError: 'tab\\there'", "ValueError: '${KEY}'"),
        ("pässword", json.dumps("pässword"), '"${KEY}"'),
        ("802", "KEY=802 gave error 802", "KEY=${KEY} gave error 802"),
        ("abc", "KEY set by environment to abc.", "KEY set by environment to ${KEY}."),
    ],
)
def test_a_value_is_hidden(value, text, shown):
    assert redactor(KEY=value)(text) == shown


@pytest.mark.parametrize(
    "value", ["", "1", "0", "149", "1024", "INFO", "true", "memory", "/dev/shm", "peer", "tray-1"]
)
def test_a_trivial_value_or_a_signatures_word_mangles_nothing(value):
    text = (
        "rank 1 on tray-1: NCCL INFO 1024 Bytes, true; Xid (PCI:0): 149, CUDA out of memory; "
        "failed to extend /dev/shm/x; Connection closed by peer"
    )
    assert redactor(KEY=value)(text) == text


def test_reported_nccl_settings_stay_and_the_others_do_not():
    redact = redactor(NCCL_IB_HCA="mlx5_0,mlx5_1", NCCL_TOPO_FILE="/config/topo.xml")
    assert redact("mlx5_0,mlx5_1 /config/topo.xml") == "mlx5_0,mlx5_1 ${NCCL_TOPO_FILE}"


def test_a_value_that_holds_another_is_hidden_whole():
    assert redactor(USER="operator7", URL="operator7:letmein")("operator7:letmein") == "${URL}"


def test_what_the_judge_goes_by_is_left_alone():
    case = {"name": "Quartz", "transports": ["NET/Quartz"], "logExcerpt": "via NET/Quartz"}
    [shown] = redactor(KEY="Quartz").in_fields({"items": [case]})["items"]
    assert shown == case | {"logExcerpt": "via NET/${KEY}"}


@pytest.mark.parametrize("filler", [b"", b"." * (1 << 20)], ids=["short", "endless"])
def test_output_may_be_split_anywhere(filler):
    redact, text = redactor(KEY="pässword!"), "a pässword! b".encode()
    for cut in range(1, len(text)):
        lines = RedactedLines(redact)
        shown = b"".join(map(lines.feed, (filler + text[:cut], text[cut:], b"")))
        assert shown == filler + b"a ${KEY} b"


def test_the_names_travel_beside_a_plan_that_an_older_image_still_reads():
    plan = make_plan(env=[{"name": "KEY", "value": "correct-horse"}])
    environment = plan_environment(plan)
    assert plan_from_environment(environment).env_names == ["KEY"]
    without = from_environment(PLAN_VARIABLE, plan_environment(make_plan()))
    assert from_environment(PLAN_VARIABLE, environment) == without
