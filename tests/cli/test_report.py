import json
import sys

import pytest

import commval_cli
from commval.api.model import Backend
from commval.judge import build_report, judge_group
from lab.simulated_rack import Corrupts, rack_evidence, rack_plan


@pytest.fixture
def commval(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["commval", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            commval_cli.main()
        return stop.value.code, *capsys.readouterr()

    return run


def saved_report(*faults):
    plan = rack_plan(nodes=2)
    group = judge_group(plan, rack_evidence(plan, *faults))
    return build_report([group], backend=Backend.CUDA).to_json()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("faults", "exit_code"), [([], 0), ([Corrupts(5)], 1)])
def test_a_saved_report_opens_whole(commval, tmp_path, faults, exit_code, encoding):
    path, saved = tmp_path / "report.json", saved_report(*faults)
    path.write_text(saved, encoding=encoding)
    code, out, _ = commval("report", path, "-o", "json")
    assert (code, json.loads(out)) == (exit_code, json.loads(saved))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "No such file"),
        ("", "the file is empty"),
        ('{"schemaVersion": "1"}', "schemaVersion: "),
        ('{"schemaVersion": 1, "verd', "not a report"),
        ("[]", "no schemaVersion"),
        ('{"schemaVersion": 2}', "upgrade commval"),
        ('{"schemaVersion": 1, "backend": "cpu"}', "verdict: missing"),
    ],
)
def test_what_is_no_report_is_bad_input(commval, tmp_path, content, words):
    path = tmp_path / "report.json"
    if content is not None:
        path.write_text(content)
    code, out, err = commval("report", path)
    assert (code, out) == (2, "")
    assert words in err


def test_an_error_of_our_own_never_exits_as_failed_hardware(commval, monkeypatch):
    monkeypatch.setattr("commval_cli.report.read_report", lambda _: 1 / 0)
    code, _, err = commval("report", "any.json")
    assert code == 3
    assert "ZeroDivisionError" in err
