"""From `--switch-map`'s file to the judge's input."""

import sys
import zipfile

import pytest

import commval_cli
from commval.api.switches import SwitchTray
from commval.errors import InputError
from commval.loading.loader import parse_spec
from commval.loading.switch_map import load_switch_map

MAP = "- {name: slot 11, links: [4, 5]}\n- {name: slot 12, links: [6]}\n"
TRAYS = [SwitchTray(name="slot 11", links=[4, 5]), SwitchTray(name="slot 12", links=[6])]


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "map.yaml").write_text(MAP)
    return path


@pytest.fixture
def commval(monkeypatch, capsys):
    """Runs a command as far as its work, and gives that work's arguments and any error."""

    def run(*arguments):
        given = []

        def stop(*arguments):
            given.extend(arguments)
            raise InputError("stopped")

        monkeypatch.setattr("commval_cli.analyze.analyze_files", stop)
        monkeypatch.setattr("commval_cli.run.run_resources", stop)
        monkeypatch.setattr(sys, "argv", ["commval", *map(str, arguments)])
        with pytest.raises(SystemExit, match="2"):
            commval_cli.main()
        return given, capsys.readouterr().err

    return run


@pytest.mark.parametrize("text", [MAP, f"switchMap:\n{MAP}", MAP.replace("\n-", "\n---\n-")])
def test_a_map_is_a_list_with_or_without_its_key(path, text):
    path.write_text(text)
    assert load_switch_map(path) == TRAYS


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("# none yet", "holds no switch trays; write a line"),
        ("[]", "holds no switch trays"),
        (MAP.replace("6", "5"), "switchMap: link 5 is listed for both slot 11 and slot 12"),
        (f"{MAP}---\n- {{name: b, links: [6]}}", "link 6 is listed for both slot 12 and b"),
        (MAP.replace("[6]", "6-7"), r"switchMap\[1\].links: expected a list, found '6-7'"),
        (MAP.replace("6", "72"), r"links\[0\]: should be less than or equal to 71"),
        ("- {name: 11, links: [4]}", "name: expected text in quotes"),
        (f"switchmap:\n{MAP}", "did you mean switchMap"),
    ],
)
def test_a_mistake_is_named_with_its_file(path, text, problem):
    path.write_text(text)
    with pytest.raises(InputError, match=rf"map\.yaml: .*{problem}"):
        load_switch_map(path)


def test_a_spec_may_not_list_a_link_for_two_trays_either():
    trays = [{"name": name, "links": [4]} for name in "ab"]
    with pytest.raises(InputError, match="switchMap: link 4 is listed for both a and b"):
        parse_spec({"switchMap": trays})


def test_analyze_passes_it_on_unless_it_judges_a_bundle(commval, path, tmp_path):
    (_, expected), _ = commval("analyze", path, "--switch-map", path)
    assert expected.switch_map == TRAYS
    with zipfile.ZipFile(bundle := tmp_path / "bundle.zip", "w") as archive:
        archive.writestr("commval-bundle.json", "{}")
    _, error = commval("analyze", bundle, "--switch-map", path)
    assert "--switch-map does not apply to a bundle" in error


def test_run_takes_the_flags_map_or_else_the_specs(commval, path, tmp_path):
    (spec := tmp_path / "spec.yaml").write_text(
        "apiVersion: commval.dev/v1alpha1\nkind: CommValidation\nmetadata: {name: mine}\n"
        "spec: {switchMap: [{name: own, links: [0]}]}"
    )
    for flags, names in (([], ["own"]), (["--switch-map", path], ["slot 11", "slot 12"])):
        ([resource], *_), _ = commval("run", spec, *flags)
        assert [tray.name for tray in resource.spec.switch_map] == names
