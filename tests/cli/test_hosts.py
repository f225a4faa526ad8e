"""Lists of nodes sort naturally, fold into ranges, and read back as they were."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from commval.hosts import expand_all, fold_hosts
from lab.simulated_rack import Corrupts
from tests.operator.site import Site

CLOUD = "ip-10-0-1-{}.eu-central-1.compute.internal"


@pytest.mark.parametrize(
    ("names", "folded"),
    [
        (["n10", "n2"], "n2, n10"),
        (["n1", "n10", "n11", "n2", "n9"], "n[1-2,9-11]"),
        (["tray-09", "tray-10", "tray-08", "spare"], "spare, tray-[08-10]"),
        ([f"r{rack}-t{tray}" for rack in (10, 2) for tray in (1, 2, 3)], "r2-t[1-3], r10-t[1-3]"),
        ([CLOUD.format(n) for n in (22, 3, 4)], CLOUD.format("[3-4,22]")),
        (list("abcdefghij"), "a, b, c, d, e, f, g, h and 2 others"),
        ([], ""),
    ],
)
def test_names_are_folded(names, folded):
    assert fold_hosts(names) == folded


@given(st.sets(st.from_regex(r"[ab][019]{1,3}(-[019]{1,2})?", fullmatch=True), min_size=1))
def test_folded_names_expand_to_the_same(names):
    assert set(expand_all(fold_hosts(names, len(names)).split(", "))) == names


def test_status_folds_nodes_and_says_what_they_need_in_one_sentence():
    site = Site([f"a-{tray}" for tray in range(1, 13)])
    assert list(site.status())[:3] == ["a-1", "a-2", "a-3"]
    assert site.commval("status")[1].endswith(
        "a-[1-12] in a.1: never-tested\n"
        "  Each has never passed.\n"
        "  Test it with `commval start --node NODE`.\n"
    )
    assert site.status("a-10")["a-10"]["needs"] == ["Test it with `commval start --node a-10`."]


@pytest.mark.parametrize("name", [CLOUD.format(22), "1.2.3.4", f"{'x' * 32}.{'y' * 60}"])
def test_retest_makes_a_valid_name_of_any_nodes(name):
    site = Site(["a-1", "a-2"])
    site.register(name, rack="a")
    site.faults[site.gpus[name][0]] = Corrupts
    site.validate(name, "a-1", "a-2")
    site.faults.clear()
    assert site.commval("retest", name)[0] == 0
    made = site.validations[-1]["metadata"]["generateName"]
    assert re.fullmatch(r"retest-([a-z0-9]+-)+", made)
    assert len(made) < 58
