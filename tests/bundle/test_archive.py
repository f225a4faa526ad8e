"""A bundle is judged again, and one that is not whole is refused."""

import json
import random
import struct
import subprocess
import sys
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZipFile

import pytest
import typer

from commval import limits
from commval.bundle.archive import MANIFEST, check_writable, read_bundle, write_bundle
from commval.bundle.judge_input import JudgeInput
from commval.bundle.model import Bundle, BundledGroup
from commval.errors import InputError
from commval.judge import build_report
from commval.report.render import render_report
from commval_cli.bundles import finish_with_bundle
from commval_cli.output import OutputFormat
from lab.simulated_rack import DeadLinks, rack_evidence, rack_plan

GROUP = "groups/1.json"


def bundle_of(*faults):
    plan = rack_plan(nodes=2)
    given = JudgeInput(plan=plan, evidence=rack_evidence(plan, *faults))
    report = build_report([given.judge()], backend=plan.backend, name="v")
    return Bundle(report, [BundledGroup.of(report.groups[0], given)], peers=[])


@pytest.fixture
def path(tmp_path):
    write_bundle(bundle_of(DeadLinks(5)), tmp_path / "bundle")
    return tmp_path / "bundle"


def repack(path, change=lambda members: members, method=ZIP_DEFLATED):
    with ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with ZipFile(path, "w", method) as archive:
        for name, content in change(members).items():
            archive.writestr(name, content)


def amend(path, name, change):
    def changed(members):
        change(document := json.loads(members[name]))
        return members | {name: json.dumps(document)}

    repack(path, changed)


@pytest.mark.parametrize("output", ["text", "json", "junit", "html"])
@pytest.mark.parametrize(("faults", "code"), [([], 0), ([DeadLinks(5)], 1)])
def test_the_same_code_gives_the_same_report(commval, path, faults, code, output):
    write_bundle(bundle := bundle_of(*faults), path)
    said = "Judged 1 group again, with the same verdict.\n"
    shown = render_report(bundle.report, output)
    assert commval("analyze", path, "-o", output) == (code, shown, said)


def test_it_names_the_ranks_versions(path):
    assert read_bundle(path).groups[0].versions["nccl"] == ["2.28.9"]


@pytest.mark.parametrize("output", ["text", "json", "junit", "html"])
def test_a_recorded_verdict_is_never_echoed(commval, path, output):
    amend(path, GROUP, lambda group: group.update(verdict="Passed", findings=[]))
    amend(path, MANIFEST, lambda manifest: manifest["report"].update(verdict="Passed"))
    code, out, err = commval("analyze", path, "-o", output)
    assert code == 1
    assert "gave Passed, and this one gives Failed (LinkDown of tray-01 GPU 1)." in err
    assert "The verdict on rack-1 has changed" in out


def test_another_suspect_is_a_changed_verdict(commval, path):
    amend(path, GROUP, lambda group: group["findings"][0]["suspects"][0].update(gpu=2))
    assert "gave Failed (LinkDown of tray-01 GPU 2), and" in commval("analyze", path)[2]


def test_a_pass_without_evidence_does_not_pass_again(commval, path):
    write_bundle(bundle_of(), path)
    amend(path, GROUP, lambda group: group.pop("input"))
    assert commval("analyze", path)[0] == 3


def test_it_is_read_from_a_pipe(path):
    command = [sys.executable, "-m", "commval", "analyze", "-"]
    done = subprocess.run(command, input=path.read_bytes(), capture_output=True, check=False)
    assert (done.returncode, b"Pull tray-01" in done.stdout) == (1, True)


def test_it_is_read_after_a_file_manager_has_packed_it_anew(commval, path):
    extra = {f"__MACOSX/b/._{MANIFEST}": "", "b/": ""}
    repack(path, lambda members: extra | {f"b/{name}": text for name, text in members.items()})
    assert commval("analyze", path)[0] == 1


@pytest.mark.parametrize(
    "option",
    [
        "--baseline=b.yaml",
        "--min-bandwidth=1Gi=5",
        "--max-latency=1Ki=5",
        "--require-baseline",
        "--one-clique",
        "--across-racks",
    ],
)
def test_a_bound_is_refused(commval, path, option):
    code, _, err = commval("analyze", path, option)
    assert (code, f"{option.partition('=')[0]} does not apply to a bundle" in err) == (2, True)


def test_it_is_not_mixed_with_other_files_or_taken_for_a_report(commval, path):
    for arguments, words in (
        (["analyze", __file__, path], "judged by itself"),
        (["report", path], "`commval analyze` reads a bundle"),
        (["report", __file__, "--bundle", path], "a saved report holds no evidence"),
    ):
        code, out, err = commval(*arguments)
        assert (code, out, words in err) == (2, "", True)


def claim_size(path, size):
    """Changes the last member's unpacked size in the directory."""
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.rindex(b"PK\1\2") + 24, size)
    path.write_bytes(data)


def newer(path):
    amend(path, MANIFEST, lambda manifest: manifest.update(commvalVersion="9.0"))
    amend(path, GROUP, lambda group: group["input"]["evidence"].update(fire=True))


def with_plan(**fields):
    return lambda path: amend(path, GROUP, lambda group: group["input"]["plan"].update(fields))


SPOILED = {
    "damaged or cut off (File is not": lambda p: p.write_bytes(p.read_bytes()[:-30]),
    "damaged or cut off (Bad CRC": lambda p: claim_size(p, 100),
    "unpacked, the archive is over the limit of 256MiB": lambda p: claim_size(p, 1 << 31),
    "over the limit of 10,100 members": lambda p: repack(
        p, lambda _: dict.fromkeys(map(str, range(limits.BUNDLE_MEMBERS + 1)), "")
    ),
    "not a bundle": lambda p: repack(p, lambda _: {"nccl.log": "text"}),
    "not a bundle, which": lambda p: repack(p, lambda _: {}),
    f"it lacks {GROUP}": lambda p: repack(p, lambda members: {MANIFEST: members[MANIFEST]}),
    "not compressed with deflate": lambda p: repack(p, method=ZIP_BZIP2),
    "does not give its versions": lambda p: repack(p, lambda m: m | {MANIFEST: "[]"}),
    "damaged or cut off (maximum": lambda p: repack(p, lambda m: m | {MANIFEST: "[" * 200_000}),
    f"damaged: {GROUP}: Invalid JSON": lambda p: repack(p, lambda m: m | {GROUP: b"\xff"}),
    "format 2, and this one reads format 1; upgrade": lambda p: amend(
        p, MANIFEST, lambda manifest: manifest.update(formatVersion=2)
    ),
    "groups: Input should be greater": lambda p: amend(p, MANIFEST, lambda m: m.update(groups=0)),
    "9.0 wrote what this one cannot read (groups/1.json: input.evidence.fire": newer,
    "a plan needs a workload": with_plan(workloads=[]),
    "up to 4096 ranks": with_plan(ranksPerNode=10**9),
}


@pytest.mark.parametrize("words", SPOILED)
def test_what_is_not_a_whole_bundle_is_refused(commval, path, words):
    SPOILED[words](path)
    code, out, err = commval("analyze", path)
    assert (code, out) == (2, "")
    assert words in err


def test_no_wrong_byte_changes_what_is_read(path):
    whole, sound, chance = path.read_bytes(), read_bundle(path), random.Random(0)
    refused = 0
    for place in [*range(60), *range(-160, 0), *chance.sample(range(len(whole)), 30)]:
        data = bytearray(whole)
        data[place] ^= chance.randrange(1, 256)
        path.write_bytes(data)
        try:
            assert read_bundle(path) == sound
        except InputError:
            refused += 1
    assert refused > 100


def test_past_the_limit_nothing_is_read_or_written(path, monkeypatch):
    before = path.read_bytes()
    monkeypatch.setattr(limits, "BUNDLE_BYTES", 1024)
    with pytest.raises(InputError, match="the file is over the limit"):
        read_bundle(path)
    with pytest.raises(InputError, match="bundle fewer groups"):
        write_bundle(bundle_of(), path)
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], before)


def test_a_failure_to_write_loses_neither_the_report_nor_a_failed_verdict(tmp_path, capsys):
    gone = tmp_path / "gone/b.zip"
    with pytest.raises(typer.Exit) as stop:
        finish_with_bundle(bundle_of(DeadLinks(5)), gone, OutputFormat.TEXT)
    out, err = capsys.readouterr()
    assert (stop.value.exit_code, "FAILED" in out, "cannot be written" in err) == (1, True, True)
    with pytest.raises(InputError, match="cannot be written"):
        finish_with_bundle(bundle_of(), gone, OutputFormat.TEXT)
    assert "PASSED" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("absent/b.zip", "No such file"),
        (".", "not a regular file"),
        ("spec.yaml", "exists and is no bundle"),
        ("spec.yaml/b.zip", "Not a directory"),
        ("n" * 300, "too long"),
    ],
)
def test_a_path_that_cannot_be_written_is_known_beforehand(tmp_path, name, words):
    (tmp_path / "spec.yaml").write_text("kind: CommValidation")
    with pytest.raises(InputError, match=words):
        check_writable(tmp_path / name)
    check_writable(tmp_path / "b.zip")
    assert [each.name for each in tmp_path.iterdir()] == ["spec.yaml"]


@pytest.mark.parametrize("member", ["notes.txt", f"mine/{MANIFEST}"])
def test_only_a_bundle_is_overwritten(tmp_path, member):
    with ZipFile(path := tmp_path / "b.zip", "w") as archive:
        archive.writestr(member, "{}")
    with pytest.raises(InputError, match="exists and is no bundle"):
        check_writable(path)
    with ZipFile(path, "w") as archive:
        archive.writestr(MANIFEST, "{}")
    check_writable(path)
