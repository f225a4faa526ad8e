import gzip
import io
import json
import subprocess
import sys

import pytest

from commval import limits
from commval.errors import InputError
from commval.importers.model import runs
from commval_cli import main
from tests.importers.outputs import GIB, HEALTHY, SAMPLES, SLOW, copies, pair_cells, table

WRITTEN = SAMPLES / "written"


@pytest.fixture
def command(monkeypatch, capsys):
    def command(*arguments, stdin=""):
        monkeypatch.setattr(sys, "argv", ["commval", "analyze", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        with pytest.raises(SystemExit) as exit_:
            main()
        return (exit_.value.code, *capsys.readouterr())

    return command


@pytest.mark.parametrize("output", ["text", "json", "junit", "html"])
@pytest.mark.parametrize(
    ("name", "code"), [("table-healthy", 0), ("matrix-slow-tray", 1), ("table-no-ending", 3)]
)
def test_the_exit_code_is_the_verdicts_in_every_format(command, name, code, output):
    exit_code, out, err = command(WRITTEN / f"{name}.txt", "-o", output)
    assert (exit_code, err) == (code, "")
    assert name in out


def test_each_file_is_a_group_and_groups_judge_each_other(command, tmp_path):
    for number, figures in enumerate([HEALTHY] * 4 + [SLOW]):
        (tmp_path / f"{number}.log").write_text(table(figures, hosts=2))
    code, out, _ = command(*sorted(tmp_path.iterdir()), "-o", "json")
    assert [group["verdict"] for group in json.loads(out)["groups"]] == ["Passed"] * 4 + ["Failed"]
    assert code == 1


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ([], 0),
        (["--min-bandwidth", "8Gi=800"], 0),
        (["--min-bandwidth", "8G=900"], 1),
        (["--min-bandwidth", "allreduce:1Gi=700"], 1),
        (["--min-bandwidth", "alltoall:1Gi=700"], 3),
        (["--min-bandwidth", "2Gi=1"], 3),
        (["--max-latency", "1Gi=2200"], 1),
        (["--max-latency", "1Gi=100"], 3),
        (["--require-baseline"], 3),
    ],
)
def test_bounds(command, options, code):
    assert command("-", *options, stdin=table(hosts=2))[0] == code


@pytest.fixture
def two_files(tmp_path):
    (tmp_path / "table").write_text(table({8 * GIB: HEALTHY[8 * GIB]}, hosts=2))
    (tmp_path / "matrix").write_text(
        copies(("multinode_device_to_device_memcpy_read_ce", pair_cells()))
    )
    return tmp_path / "table", tmp_path / "matrix"


@pytest.mark.parametrize(
    "bound", [("--min-bandwidth", "8Gi=800"), ("--min-bandwidth", "512Mi=600")]
)
def test_a_bound_that_fits_one_file_does_not_spoil_another(command, two_files, bound):
    code, out, _ = command(*two_files, *bound, "-o", "json")
    notes = [" ".join(group.get("notes", [])) for group in json.loads(out)["groups"]]
    assert (code, sum(" ".join(bound) in each for each in notes)) == (0, 1)


@pytest.mark.parametrize(
    "bound",
    [
        ("--min-bandwidth", "2Gi=1"),
        ("--min-bandwidth", "alltoall:8Gi=1"),
        ("--max-latency", "512Mi=9"),
    ],
)
def test_a_bound_that_fits_no_file_passes_none(command, two_files, bound):
    code, out, _ = command(*two_files, "--min-bandwidth", "8Gi=800", *bound, "-o", "json")
    assert code == 3
    for group in json.loads(out)["groups"]:
        (finding,) = group["findings"]
        assert finding["message"].endswith(f"judged nothing: {' '.join(bound)}.")


@pytest.mark.parametrize(("gpu", "code"), [("GB200", 0), ("GB20", 3)])
def test_a_baseline_must_fit_some_file(command, two_files, tmp_path, gpu, code):
    figure = {"gpu": gpu, "workload": "allreduce", "ranks": 8, "size": "8Gi", "source": "ours"}
    path = tmp_path / "baselines.json"
    path.write_text(json.dumps({"baselines": [figure | {"busBandwidthGBps": 800}]}))
    exit_code, out, _ = command(*two_files, "--baseline", path, "-o", "json")
    assert (exit_code, out.count("match nothing that ran")) == (code, 2 * bool(code))


def test_a_users_baseline(command, tmp_path):
    figure = {"gpu": "GB200", "workload": "allreduce", "ranks": 8, "size": GIB, "source": "ours"}
    path = tmp_path / "baselines.json"
    path.write_text(json.dumps({"baselines": [figure | {"busBandwidthGBps": 800}]}))
    code, out, _ = command("-", "--baseline", path, stdin=table(hosts=2))
    assert (code, "ours" in out) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "stdin", "message"),
    [
        (["-"], "", "stdin: holds no nccl-tests"),
        (["-"], "Device 0: a printer\n1 2 3 4\n", "stdin: holds no nccl-tests"),
        (["-"], '{"results": [{"name": "other"}], "version": 3}', "stdin: holds no nccl-tests"),
        (["-"], '{"a":' * 100_000, "stdin: holds no nccl-tests"),
        ([WRITTEN / "table-healthy.txt", "absent.txt"], "", "absent.txt: cannot be read"),
        ([WRITTEN], "", "cannot be read: Is a directory"),
        (["-", "--min-bandwidth", "750"], "", "such as 8Gi=750"),
        (["-", "--min-bandwidth", "8Gi=-1"], "", "greater than 0"),
        (["-", "--max-latency", "allreduc:8Gi=1"], "", "did you mean allreduce"),
    ],
    ids=range(9),
)
def test_bad_input_is_named(command, arguments, stdin, message):
    code, out, err = command(*arguments, stdin=stdin)
    assert (code, out) == (2, "")
    assert message in err


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_size_limit_holds_for_what_is_unpacked_too(analyze, monkeypatch, pack):
    monkeypatch.setattr(limits, "ANALYZE_FILE_BYTES", 4096)
    with pytest.raises(InputError, match="over the limit of 4KiB"):
        analyze(pack(b"\n" * 5000))


def test_the_size_limit_holds_for_a_pipe(command, monkeypatch):
    monkeypatch.setattr(limits, "ANALYZE_FILE_BYTES", 4096)
    assert "over the limit of 4KiB" in command("-", stdin="\n" * 5000)[2]


def test_cut_off_gzip_is_named(analyze):
    with pytest.raises(InputError, match="gzip data is damaged or cut off"):
        analyze(gzip.compress(table().encode())[:-20])


@pytest.mark.parametrize("what", ["runs", "results", "listed GPUs", "matrix cells"])
def test_what_is_kept_of_a_file_has_named_limits(analyze_all, monkeypatch, what):
    monkeypatch.setitem(runs.MOST, what, 1)
    with pytest.raises(InputError, match=f"over the limit of 1 {what}"):
        analyze_all(table() + copies(("device_to_device_memcpy_read_ce", pair_cells())))


def test_a_closed_pipe_keeps_the_verdicts_exit_code():
    arguments = [sys.executable, "-m", "commval", "analyze", "-", "-o", "html"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(arguments, **pipes) as process:
        process.stdout.close()
        process.stdin.write(table().encode())
        process.stdin.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
