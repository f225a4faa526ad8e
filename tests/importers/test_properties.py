"""However a file was saved, collected, cut or damaged."""

import gzip
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from commval.errors import InputError
from tests.importers.outputs import (
    PROGRAMS,
    copies,
    copies_json,
    kinds,
    pair_cells,
    sample,
    speeds,
    table,
)

READ = "device_to_device_memcpy_read_ce"
SLOW_GPU = pair_cells(slow=lambda *ends: 5 in ends)
PASSING = {
    "table": table(hosts=1),
    "old table": table(hosts=2, old=True),
    "wide table": table(hosts=2, per_iteration=True, timestamps=True),
    "table json": sample("nccl-tests-alltoall.json"),
    "matrix": copies((READ, pair_cells()), one_host=True),
    "matrix json": copies_json((READ, pair_cells())),
}
FILES = PASSING | {
    "wrong data": table(hosts=2, wrong=(0, 2)),
    "slow gpu": copies((READ, SLOW_GPU)),
    "slow gpu json": copies_json((READ, SLOW_GPU)),
    "cut rows": sample("nccl-tests-tagged-info.txt").replace("[1,0]<stdout>:", ""),
    "no nvls": sample("nccl-tests-nvls-forced.txt"),
    "no imex": sample("log-no-imex-channel.txt"),
}
PREFIXES = [
    "[1,0]<stdout>:",
    "[prterun-login-4242@1,0]<stdout>: ",
    "Thu Jan 15 02:00:01 2026<stdout>:",
    " 0: ",
    "[0] ",
    "[rank0]:",
    "[pod/check-launcher-x7k2p/launcher] ",
    "2026-01-15T02:00:01.123456789Z ",
    "2026-01-15T02:00:01.123456789+01:00 stdout F ",
    "[2026-01-15 02:00:01] ",
    "1768442401.123456 ",
    "> ",
    "    ",
    "\t",
]
SAVES = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "colour": lambda text: re.sub(r"(?m)^(.+)$", "\x1b[1;32m\\1\x1b[0m\x1b[K", text),
    "blank lines": lambda text: text.replace("\n", "\n\n"),
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
    "no-break spaces": lambda text: text.replace("  ", "\u00a0 "),
    "fenced": lambda text: f"Here is what I get:\n```\n$ ./run.sh\n{text}\n```\nAny idea?",
    "as is": str,
}
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16"]
repeatable = settings(deadline=None, derandomize=True, database=None)


@settings(repeatable, max_examples=250)
@given(
    name=st.sampled_from(sorted(FILES)),
    prefixes=st.lists(st.sampled_from(PREFIXES), max_size=2),
    save=st.sampled_from(sorted(SAVES)),
    encoding=st.sampled_from(ENCODINGS),
    pack=st.sampled_from([bytes, gzip.compress]),
)
def test_an_ordinary_variant_gives_the_same_report(analyze, name, prefixes, save, encoding, pack):
    text = re.sub(r"(?m)^", "".join(prefixes), FILES[name])
    assert analyze(pack(SAVES[save](text).encode(encoding))) == analyze(FILES[name])


@pytest.mark.parametrize("prefix", ["launcher-1  | ", "login-1: ", "I0115 02:00:01.5 run.py:12] "])
@pytest.mark.parametrize("name", ["table", "wide table", "wrong data", "slow gpu", "cut rows"])
def test_tables_are_read_behind_a_prefix_that_we_do_not_know(analyze, name, prefix):
    assert analyze(re.sub(r"(?m)^", prefix, FILES[name])) == analyze(FILES[name])


@pytest.mark.parametrize("name", FILES)
def test_dockers_json_log_gives_the_same_report(analyze, name):
    entries = ({"log": f"{line}\n", "stream": "stdout"} for line in FILES[name].split("\n"))
    assert analyze("\n".join(map(json.dumps, entries))) == analyze(FILES[name])


@pytest.mark.parametrize("name", ["table json", "matrix json"])
def test_json_may_be_reordered_repeated_or_listed(analyze, name):
    document, plain = json.loads(FILES[name]), analyze(FILES[name])
    assert analyze(json.dumps(document, sort_keys=True, indent=2)) == plain
    for text in (FILES[name] * 2, json.dumps([document] * 2), json.dumps([document] * 2, indent=1)):
        assert speeds(analyze(text)) == 2 * speeds(plain)


@settings(repeatable, max_examples=100)
@given(
    figures=st.dictionaries(
        st.integers(2**20, 2**36), st.integers(100, 99999).map(lambda n: n / 100), min_size=1
    ),
    program=st.sampled_from(sorted(PROGRAMS)),
    host=st.sampled_from(["tray-{}", "10-0-0-{}", "8gpu{}", "e-0{}"]),
    form=st.fixed_dictionaries(
        dict.fromkeys(["old", "per_iteration", "timestamps"], st.booleans())
    ),
    data=st.data(),
)
def test_log_lines_may_cut_a_row_wherever_the_tool_pauses(
    analyze, figures, program, host, form, data
):
    interruptions = st.sampled_from(
        [
            "",
            f"{host.format(1)}:4004:4010 [0] NCCL INFO Connected all rings, use ring PXN 0 GDR 1\n",
            f"[2026-01-15 02:00:01] {host.format(0)}:4000:4000 [0] NCCL INFO nRanks 8\n",
            "[1768442401.1] [tray:4000:0] parser.c:2036 UCX WARN unused variables: 2\n",
            "\nstep 1 of 2\n",
            "[1,0]<stdout>:",
        ]
    )
    whole = table(figures, program=program, hosts=2, host=host, **form)
    lines = whole.split("\n")
    half = r" +\S+" * (8 if form["per_iteration"] else 4)
    stamp = r"  \S+ \S+" * form["timestamps"]
    for number, line in enumerate(lines):
        if row := re.fullmatch(rf"([^#].*?)({half})({half}{stamp})", line):
            first, second = data.draw(interruptions), data.draw(interruptions)
            lines[number] = row[1] + first + row[2] + second + row[3]
    group = analyze("\n".join(lines))
    assert (speeds(group), kinds(group)) == (list(figures.items()), kinds(analyze(whole)))


@settings(repeatable, max_examples=200)
@given(name=st.sampled_from(sorted(PASSING)), data=st.data())
def test_a_file_cut_off_before_its_ending_neither_passes_nor_blames(analyze, name, data):
    text = PASSING[name]
    ending = re.search(r"values : 0 OK|SUM \w+_\w+_\w", text)
    cut = data.draw(st.integers(0, (ending.end() if ending else len(text)) - 1))
    try:
        verdict = analyze(text[:cut]).verdict
    except InputError:
        assert cut < 200
    else:
        assert verdict == "Inconclusive"


@settings(repeatable, max_examples=300)
@given(name=st.sampled_from(sorted(FILES)), data=st.data())
def test_damage_ends_in_a_report_or_a_message(analyze_all, name, data):
    content = FILES[name].encode()
    junk = st.binary(max_size=6) | st.sampled_from(
        [b"9" * 400, b"1e99", b"-1", b"0", b"N/A", b"null", b"[", b"{}", b'"', b"\\ud800", b"\n"]
    )
    for _ in range(data.draw(st.integers(1, 4))):
        start = data.draw(st.integers(0, len(content)))
        end = start + data.draw(st.sampled_from([0, 1, 5, 200]))
        content = content[:start] + data.draw(junk) + content[end:]
    try:
        groups = analyze_all(content)
    except InputError:
        return
    for group in groups:
        assert json.loads(group.model_dump_json())["verdict"] == group.verdict
        assert (group.verdict == "Passed") == (not group.findings)
